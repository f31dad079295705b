"""Reads a streamed answer as one text, where a span has an event for each chunk of it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from spanreel.model.batch import Event
from spanreel.model.conventions.convention import parse_json

_CHUNK_EVENT = re.compile(r"(?i)chunk|token|delta|stream")
_STREAMED_KEY = re.compile(
    r"(?:^|[._])(?:content|text|delta|token|chunk|value|arguments|args|partial_json|reasoning|thinking)$"
)
_MAX_DEPTH = 12


class _Piece(NamedTuple):
    event: Event
    attribute: str
    document: dict[str, Any]
    """Holds the attribute's value under its key, parsed if it was JSON."""
    is_json: bool
    holder: dict[str, Any]
    key: str

    def put(self, text: str) -> None:
        self.holder[self.key] = text
        value = self.document[self.attribute]
        written = msgspec.json.encode(value).decode() if self.is_json else value
        self.event.attributes = self.event.attributes | {self.attribute: written}


def rewrite_streams(events: list[Event], rewrite: Callable[[str], str]) -> None:
    """The chunks before and after what changes stay as they are. Of those between, the first takes it all."""
    streams: dict[tuple[Any, ...], list[_Piece]] = defaultdict(list)
    for event in events:
        for place, piece in _pieces(event) if _CHUNK_EVENT.search(event.name) else ():
            streams[place].append(piece)
    for pieces in streams.values():
        texts = [piece.holder[piece.key] for piece in pieces]
        if len(texts) < 2 or (new := rewrite(whole := "".join(texts))) == whole:
            continue
        first, last, start, end = 0, len(texts) - 1, 0, len(new)
        while first < last and new.startswith(texts[first], start):
            start, first = start + len(texts[first]), first + 1
        while first < last and new.endswith(texts[last], start, end):
            end, last = end - len(texts[last]), last - 1
        for at in range(first, last + 1):
            pieces[at].put(new[start:end] if at == first else "")


def _pieces(event: Event) -> Iterator[tuple[tuple[Any, ...], _Piece]]:
    """Each text of a chunk, with a place that is the same in the chunks that continue it."""
    for attribute, value in event.attributes.items():
        if not isinstance(value, str):
            continue
        parsed = parse_json(value) if value.startswith(('{"', '"', "[{")) else None
        document = {attribute: value if parsed is None else parsed}
        stack: list[tuple[tuple[Any, ...], Any]] = [((), document)]
        while stack:
            place, node = stack.pop()
            if isinstance(node, list):
                stack += [((*place, None), item) for item in reversed(node) if len(place) < _MAX_DEPTH]
            elif isinstance(node, dict) and len(place) < _MAX_DEPTH:
                # Choices and tool calls that stream side by side are told apart by an index.
                index = node["index"] if isinstance(node.get("index"), int) and place else 0
                for key, item in node.items():
                    here = (*place, (index, key))
                    if not isinstance(item, str):
                        stack.append((here, item))
                    elif item and _STREAMED_KEY.search(key):
                        yield here, _Piece(event, attribute, document, parsed is not None, node, key)
