"""Decodes the documents that a file of traces was cut into. Their content tells their kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from spanreel.model.batch import Batch
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.settings import Limits
from spanreel.proto import otlp, trace_v1
from spanreel.proto.crowding import Crowded
from spanreel.proto.json_text import parse_json, too_deep
from spanreel.proto.trace_v1_wire import WireTrace

Kind = Literal["run", "records", "logs"]
"""A whole exported run, records whose runs may go on elsewhere in the file, or log records."""

KINDS_OF_FILE = "trace.v1 JSON or JSONL, OTLP/JSON, a Collector's file-exporter lines, or a Tempo export"

_LINES_AT_ONCE = 64
_ENVELOPE_NESTING = 8
"""The levels of a trace.v1 document around an attribute's value."""
_WRAPPERS = ("bundle", "trace", "result")
"""An import request, and the answers of Tempo's and Jaeger's APIs."""
_TRACE_FIELDS = frozenset(WireTrace.__struct_fields__)
_TELLING_FIELDS = ("trace_id", "spans", "events", "artifacts", "task_id", "agent_name")

_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

Form = Literal["otlp", "cut otlp", "lines", "other"]


class Document(Struct, gc=False):
    """The least that can be decoded by itself: one JSON object, or the lines of one trace.v1 run."""

    member: str
    """Its file's name in an archive."""
    form: Form
    lines: list[int]
    """Where each text starts."""
    texts: list[bytes]
    size: int
    signals: list[otlp.Signal] = []
    """Those of an OTLP object, if cutting it out has shown them."""

    @property
    def place(self) -> str:
        return f"{self.member}: Line {self.lines[0]}" if self.member else f"Line {self.lines[0]}"


class Part(NamedTuple):
    batch: Batch
    kind: Kind
    place: str
    """Where it starts, for messages."""


@dataclass
class Skipped:
    """What a file holds that is not imported."""

    log_records: int = 0
    metric_batches: int = 0
    erased_runs: int = 0
    notices: set[str] = field(default_factory=set)


class DocumentReader:
    """Raises `BadInput`, with the line and the cause, for what it can't read."""

    def __init__(self, project_id: str | None, limits: Limits, now_ns: int, skipped: Skipped) -> None:
        """`project_id` overrides the projects that the file names."""
        self._project_id, self._limits, self._now_ns, self._skipped = project_id, limits, now_ns, skipped

    def parts(self, document: Document) -> list[Part]:
        with at(document.member):
            return [Part(batch, kind, document.place) for batch, kind in self._batches(document)]

    def _batches(self, document: Document) -> Iterator[tuple[Batch, Kind]]:
        line, text = document.lines[0], document.texts[0]
        if document.form == "lines":
            lines = zip(document.lines, self._parsed_lines(document), strict=True)
            for batch in trace_v1.decode_lines(lines, project_id=self._project_id, now_ns=self._now_ns):
                yield batch, "run"
            return
        # OTLP's decoder reads text much faster than what has been parsed.
        content = self._parsed(text, line) if document.form == "other" else text
        with at(f"Line {line}, counting items from there" if document.form == "cut otlp" else f"Line {line}"):
            yield from self._otlp(content, document.signals) if document.signals else self._decoded(content)

    def _parsed_lines(self, document: Document) -> Iterator[Any]:
        """Many at a time, which is quicker. Only if that fails does it matter which line is at fault."""
        for start in range(0, len(document.texts), _LINES_AT_ONCE):
            texts = document.texts[start : start + _LINES_AT_ONCE]
            try:
                values: Any = parse_json(
                    b"[%s]" % b",".join(texts), self._limits.max_nesting + _ENVELOPE_NESTING + 1
                )
            except BadInput:
                values = map(self._parsed, texts, document.lines[start : start + _LINES_AT_ONCE], strict=True)
            yield from values

    def _parsed(self, text: bytes, line: int) -> Any:
        nesting = self._limits.max_nesting
        try:
            try:
                return parse_json(text, nesting + _ENVELOPE_NESTING)
            except Crowded:
                raise
            except LimitExceeded:
                document = parse_json(text, otlp.document_nesting(nesting))
                if not otlp.signals_of(_unwrapped(document)):
                    raise
                return document
        except LimitExceeded as error:
            with at(f"Line {line}"):
                raise (error if isinstance(error, Crowded) else too_deep(nesting)) from None

    def _decoded(self, document: Any) -> Iterator[tuple[Batch, Kind]]:
        if isinstance(document, bytes):
            try:
                keys = _top_level(document)
            except msgspec.DecodeError:
                keys = parse_json(document, otlp.document_nesting(self._limits.max_nesting))
        else:
            keys = document = _unwrapped(document)
        options: dict[str, Any] = {"project_id": self._project_id, "now_ns": self._now_ns}
        if signals := otlp.signals_of(keys):
            yield from self._otlp(document, signals)
        elif "run" in keys:
            yield trace_v1.decode_bundle(document, **options), "run"
        elif _is_nested_trace(keys):
            yield trace_v1.decode_trace(document, **options), "records"
        elif keys:
            raise BadInput(f"This JSON holds no traces. Import {KINDS_OF_FILE}.")

    def _otlp(self, document: Any, signals: list[otlp.Signal]) -> Iterator[tuple[Batch, Kind]]:
        if "traces" in signals:
            decoded = otlp.decode_traces_document(document, project_id=self._project_id, limits=self._limits)
            if decoded.rejected:
                cause = decoded.message.replace("was not kept", "is bad").replace("were not kept", "are bad")
                raise BadInput(f"{cause} Correct that, or remove them.")
            yield decoded.batch, "records"
        if "logs" in signals:
            decoded = otlp.decode_logs_document(document, project_id=self._project_id, limits=self._limits)
            self._skipped.log_records += decoded.rejected
            yield decoded.batch, "logs"
        self._skipped.metric_batches += "metrics" in signals


def _unwrapped(document: Any) -> Any:
    for key in _WRAPPERS:
        inner = document.get(key)
        if isinstance(inner, dict) and ("run" in inner or otlp.signals_of(inner)):
            return inner
    return document


def _is_nested_trace(document: dict[str, Any]) -> bool:
    """Every field of one is optional, so any object at all would pass for an empty run."""
    if "trace_id" in document and isinstance(document.get("spans"), list):
        return True
    return document.keys() <= _TRACE_FIELDS and any(name in document for name in _TELLING_FIELDS)


@contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place, if there is one, before the message of bad input."""
    try:
        yield
    except BadInput as error:
        if not place:
            raise
        raise type(error)(f"{place}: {error}") from None
