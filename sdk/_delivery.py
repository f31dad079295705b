"""Redacts a trace's records and sends them in requests that the server will take."""

import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec

from spanreel.model.batch import Artifact, Batch, Span
from spanreel.model.conventions.identity import NESTED_PERSON, NESTED_SESSION
from spanreel.model.conventions.plan import PERSON_KEYS, SESSION_KEYS
from spanreel.model.redactor import Redactor
from spanreel.proto.trace_v1_request import artifact_request, span_request, trace_request
from spanreel.sdk._transport import NotDelivered, Transport

PIECE_BYTES = 8 * 2**20
"""Well under the server's default request limit, and small enough to be stored within the timeout."""

_SMALL_BYTES = 16 * 2**10
"""A request this small that is refused with 413 has met some limit other than size."""

log = logging.getLogger("spanreel.sdk")

Item = tuple[Span | Artifact, msgspec.Raw]


@cache
def redactor() -> Redactor:
    # A marker in place of an id would merge people. The server hashes these with its own key.
    return Redactor(
        keep=(*SESSION_KEYS, *PERSON_KEYS, *NESTED_SESSION, *NESTED_PERSON, "session_key", "person_id")
    )


class Delivery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def send(self, trace_id: str, collect: Callable[[], Batch], final: bool) -> dict[str, Any] | None:
        """The server's last answer, or None after logging why there is none. It never raises."""
        try:
            batch = collect()
            redactor().batch(batch)
            return self._send_pieces(batch, final)
        except NotDelivered as error:
            log.warning("Spanreel did not record all of run %r: %s.", trace_id, error)
        except Exception as error:
            # Fails closed: what could not be redacted is not sent, nor quoted here.
            log.warning("Spanreel did not record run %r: %s in the SDK.", trace_id, type(error).__name__)
        return None

    def _send_pieces(self, batch: Batch, final: bool) -> dict[str, Any]:
        [declaration] = batch.declarations
        ending = trace_request(declaration)
        # Only the last request ends the run, so that nobody takes a part of it for the whole.
        opening = trace_request(msgspec.structs.replace(declaration, status=None, end_ns=None))
        pieces = _pieces([*batch.artifacts, *batch.spans])
        piece = next(pieces)
        for following in pieces:
            self._post(opening, opening, piece, whole_run=False)
            piece = following
        answer = self._post(opening, ending, piece, whole_run=final)
        try:
            return msgspec.json.decode(answer, type=dict[str, Any])
        except msgspec.DecodeError:
            raise NotDelivered("the answer is not Spanreel's. Check the URL") from None

    def _post(
        self, opening: dict[str, Any], head: dict[str, Any], piece: list[Item], whole_run: bool
    ) -> bytes:
        body = msgspec.json.encode(
            {
                **head,
                "spans": [encoded for record, encoded in piece if isinstance(record, Span)],
                "artifacts": [encoded for record, encoded in piece if isinstance(record, Artifact)],
            }
        )
        headers = {"Content-Type": "application/json"} | ({} if whole_run else {"Prefer": "return=minimal"})
        try:
            return self._transport.post("/api/v1/traces", body, headers)
        except NotDelivered as error:
            if error.status != 413 or sum(len(encoded) for _, encoded in piece) < _SMALL_BYTES:
                raise
        if len(piece) == 1:
            return self._post(opening, head, [_without_content(piece[0][0])], whole_run)
        self._post(opening, opening, piece[: len(piece) // 2], whole_run=False)
        return self._post(opening, head, piece[len(piece) // 2 :], whole_run)


def _item(record: Span | Artifact) -> Item:
    document = span_request(record) if isinstance(record, Span) else artifact_request(record)
    return record, msgspec.Raw(msgspec.json.encode(document))


def _pieces(records: list[Span | Artifact]) -> Iterator[list[Item]]:
    piece: list[Item] = []
    size = 0
    for item in map(_item, records):
        if piece and size + len(item[1]) > PIECE_BYTES:
            yield piece
            piece, size = [], 0
        piece.append(item)
        size += len(item[1])
    yield piece


def _without_content(record: Span | Artifact) -> Item:
    """A record that no request can hold, cut down to its short attributes and a note of the loss."""
    short = {key: value for key, value in record.attributes.items() if len(msgspec.json.encode(value)) < 256}
    dropped = sorted(record.attributes.keys() - short.keys())
    bare = msgspec.structs.replace(record, attributes={**short, "spanreel.dropped": dropped})
    if isinstance(bare, Span):
        dropped += ["(events)"] * bool(bare.events)
        bare.events, bare.status_message = [], ""
    item = _item(bare)
    if len(item[1]) >= _SMALL_BYTES:
        raise NotDelivered(
            "one span is over the server's request limit. Record less in it, or raise the limit"
        )
    log.warning(
        "Spanreel left out the long values of %s, which is over the server's request limit.", record.id
    )
    return item
