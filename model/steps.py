"""Reads a run as steps to compare: what each span did, without the ids and times that always differ."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec import Struct

from spanreel.model.batch import Batch, LooseEvent, Span
from spanreel.model.conventions.convention import parse_json
from spanreel.model.conventions.native import NATIVE
from spanreel.model.messages import Message, Part, Requests, conversation, tool_io
from spanreel.model.tree import walk, with_generated_root
from spanreel.model.values import Attributes

ASPECTS = ("status", "tool", "arguments", "result", "model", "input", "output")
"""The fields of a step in which a difference is a change."""

_DIFFERS_EVERY_RUN = re.compile(
    r"(?i)(?:^|[._])(?:"
    r"(?:call|request|response|span|trace|run|session|conversation|thread|message|event)[._]?id"
    r"|pid|tokens|cost|timestamp|(?:start|end)_?time|duration|latency|elapsed|at|ns|ms)$"
)
_NOT_ARGUMENTS = frozenset(
    {"tool.name", "gen_ai.tool.name", "gen_ai.operation.name", "gen_ai.tool.call.result", "error.type"}
    | {*NATIVE.tool_name, *(source.key for source in NATIVE.tool_result)}
)
_SHORT_TEXT = 200

_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Step(Struct, gc=False):
    span_id: str
    name: str
    start_ns: int
    duration_ms: int
    depth: int
    role: str
    status: str
    tool: str | None
    model: str | None = None
    arguments: str | None = None
    result: str | None = None
    input: str | None = None
    output: str | None = None
    traits: Hashable = None
    """Helps to tell apart steps that are otherwise alike. A difference here is no change."""
    label: str = ""
    """Its name and occurrence in running order, such as `tool.call#2`."""

    @property
    def family(self) -> tuple[str, str]:
        """Model and tool spans are often named after their model or tool, which may be the change."""
        return self.role, "" if self.role in ("llm", "tool") else self.name


def steps_of(records: Batch, *, content: bool) -> list[Step]:
    """In the order of the span tree, which parallel branches can't interleave."""
    events: dict[str | None, list[LooseEvent]] = {}
    for loose in records.events:
        events.setdefault(loose.span_id, []).append(loose)
    steps = []
    readers = {"tool": _read_tool, "llm": _ModelCalls().read}
    for span, depth in walk(with_generated_root(records).spans):
        facts = span.facts
        status = span.status if span.status != "unset" else "error" if facts.reported_failure else "ok"
        duration_ms = (span.duration_ns or 0) // 1_000_000
        step = Step(
            span.id, span.name, span.start_ns, duration_ms, depth, facts.role, status, facts.tool_name
        )
        if facts.role == "llm":
            step.model = facts.model or facts.request_model
        if content:
            readers.get(facts.role, _read_other)(step, span, events.get(span.id, ()))
        else:
            step.traits = facts.tool_digest
        steps.append(step)
    seen: dict[str, int] = {}
    for step in sorted(steps, key=attrgetter("start_ns")):
        seen[step.name] = occurrence = seen.get(step.name, 0) + 1
        step.label = f"{step.name}#{occurrence}"
    return steps


def _read_tool(step: Step, span: Span, events: Sequence[LooseEvent]) -> None:
    recorded = tool_io(span, events)
    step.arguments, step.result = _canonical(recorded.arguments), _canonical(recorded.result)
    if step.arguments is not None:
        return
    if span.scope.name or span.resource.attributes:
        step.traits = _traits(span.attributes)
    elif keys := _steady_keys(tuple(span.attributes)):
        # A native sender passes a tool's arguments as plain attributes.
        step.arguments = _sorted_json({key: span.attributes[key] for key in keys}).decode()


class _ModelCalls:
    def __init__(self) -> None:
        self._requests = Requests()
        self._asked: list[Message] = []
        self._input: str | None = None

    def read(self, step: Step, span: Span, events: Sequence[LooseEvent]) -> None:
        # Earlier answers and tool results belong to earlier steps. They would repeat one change for ever.
        said = conversation(span, events, self._requests)
        if said.input != self._asked:
            self._asked, self._input = said.input, _text(said.input)
        step.input, step.output = self._input, _text(said.output)
        if step.input is None and step.output is None:
            step.traits = _traits(span.attributes)


def _read_other(step: Step, span: Span, events: Sequence[LooseEvent]) -> None:
    """Takes only the words: the rest of an agent's or a chain's input is state, full of ids."""
    prompt, reply = span.facts.prompt, span.facts.reply
    step.input = prompt.text if prompt else None
    step.output = "".join(reply.parts) or None if reply else None
    step.traits = _traits(span.attributes)


def _text(messages: list[Message]) -> str | None:
    texts = [
        part.text if part.kind == "text" else _described(part)
        for message in messages
        for part in message.parts
    ]
    return "\n".join(filter(None, texts)) or None


def _described(part: Part) -> str:
    if part.kind == "tool_call":
        return f"{part.name}({_canonical(part.text)})"
    return f"[{part.uri or part.media_type or part.name}]" if part.kind == "attachment" else ""


def _canonical(text: str | None) -> str | None:
    """JSON in one spelling, so that spacing and the order of keys make no difference."""
    value = parse_json(text) if text and text[0] in "{[" else None
    return text if value is None else _sorted_json(value).decode()


def _traits(attributes: Attributes) -> Hashable:
    values = [attributes[key] for key in _steady_keys(tuple(attributes))]
    return tuple([v for v in values if type(v) is int or (type(v) is str and len(v) <= _SHORT_TEXT)])


@lru_cache(maxsize=256)
def _steady_keys(keys: tuple[str, ...]) -> list[str]:
    return sorted(key for key in keys if key not in _NOT_ARGUMENTS and not _DIFFERS_EVERY_RUN.search(key))
