"""Reads a file of traces, of any supported kind and size, as batches. Its content tells its kind."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

import msgspec

from spanreel.model.batch import Batch
from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.model.settings import Limits
from spanreel.proto import otlp, trace_v1
from spanreel.proto.crowding import Crowded
from spanreel.proto.json_stream import JsonStream, too_large
from spanreel.proto.json_text import parse_json, too_deep
from spanreel.proto.otlp_pieces import PIECE_BYTES, Cutter, opens_otlp
from spanreel.proto.trace_v1_wire import WireTrace

Read = Callable[[int], bytes]
"""Gives up to that many bytes, and none at the end."""

Kind = Literal["run", "records", "logs"]
"""A whole exported run, records whose runs may go on elsewhere in the file, or log records."""

REQUESTS_IN_A_RUN = 16
"""A trace.v1 run is read whole, so it may be only this many times `limits.max_request_bytes`."""

KINDS_OF_FILE = "trace.v1 JSON or JSONL, OTLP/JSON, a Collector's file-exporter lines, or a Tempo export"

_HEAD_BYTES = 512
_ENVELOPE_NESTING = 8
"""The levels of a trace.v1 document around an attribute's value."""
_WRAPPERS = ("bundle", "trace", "result")
"""An import request, and the answers of Tempo's and Jaeger's APIs."""
_TRACE_FIELDS = frozenset(WireTrace.__struct_fields__)
_TELLING_FIELDS = ("trace_id", "spans", "events", "artifacts", "task_id", "agent_name")
_UNREAD_FORMATS = {b"PK\x03\x04": "a ZIP archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}

_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Part(NamedTuple):
    batch: Batch
    kind: Kind
    place: str
    """Where it starts, for messages."""
    size: int
    """About how many bytes it took."""


@dataclass
class Skipped:
    """What a file holds that is not imported."""

    log_records: int = 0
    metric_batches: int = 0
    erased_runs: int = 0
    notices: set[str] = field(default_factory=set)


class _Document(NamedTuple):
    line: int
    size: int
    content: Any
    """Parsed, or the text of OTLP, which its decoder reads much faster."""
    is_piece: bool = False


class _Source(io.RawIOBase):
    """A file whose start can be looked at before it is read."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self.head = b""
        while len(self.head) < _HEAD_BYTES and (more := read(_HEAD_BYTES)):
            self.head += more
        self._unread = self.head

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread[: len(buffer)] or self._read(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        return len(data)


class TraceFile:
    """Raises `BadInput`, with the line and the cause, at the first thing that it can't read."""

    def __init__(self, project_id: str | None, limits: Limits, now_ns: int, skipped: Skipped) -> None:
        """`project_id` overrides the projects that the file names."""
        self._project_id, self._limits, self._now_ns, self._skipped = project_id, limits, now_ns, skipped
        self._max_run_bytes = REQUESTS_IN_A_RUN * limits.max_request_bytes

    def parts(self, read: Read) -> Iterator[Part]:
        """The file may be compressed with gzip, and may be a tar archive of several."""
        try:
            source = _inflated(read)
            if source.head[257:262] != b"ustar":
                yield from self._file(source)
                return
            with tarfile.open(fileobj=io.BufferedReader(source), mode="r|", errors="replace") as archive:
                for member in archive:
                    # macOS puts a `._NAME` of its own beside each file.
                    if member.isfile() and "/._" not in f"/{member.name}":
                        yield from self._member(member.name, archive.extractfile(member).read)  # type: ignore[union-attr]
        except (gzip.BadGzipFile, zlib.error, EOFError, tarfile.TarError):
            raise BadInput("The gzip or tar data is damaged or cut off. Get the whole file.") from None

    def _member(self, name: str, read: Read) -> Iterator[Part]:
        with _at(name):
            for part in self._file(_inflated(read)):
                yield part._replace(place=f"{name}: {part.place}")

    def _file(self, source: _Source) -> Iterator[Part]:
        if format := _UNREAD_FORMATS.get(source.head[:4]):
            raise BadInput(f"The file is {format}. Unpack it, and import what it holds.")
        stream = JsonStream(source.head[:4], io.BufferedReader(source, 2**18), self._max_run_bytes)
        for are_lines, documents in groupby(self._documents(stream), _is_record_line):
            if are_lines:
                yield from self._record_lines(documents)
                continue
            for document in documents:
                place = f"Line {document.line}"
                with _at(f"{place}, counting items from there" if document.is_piece else place):
                    found = list(self._decoded(document.content))
                yield from (Part(batch, kind, place, document.size) for batch, kind in found)

    def _documents(self, stream: JsonStream) -> Iterator[_Document]:
        while start := stream.peek():
            for _ in stream.items() if start == b"[" else [None]:
                head, line = stream.peek(_HEAD_BYTES), stream.line
                if head and not head.startswith(b"{"):
                    raise BadInput(f"Line {line}: expected a JSON object. Import {KINDS_OF_FILE}.")
                if not opens_otlp(head):
                    text = stream.value()
                    yield _Document(line, len(text), self._parsed(text, line))
                elif (small := stream.value_within(PIECE_BYTES)) is not None:
                    yield _Document(line, len(small), small)
                else:
                    cutter = Cutter(stream, self._limits.max_request_bytes, self._skipped.notices)
                    yield from (_Document(line, len(text), text, True) for line, text in cutter.pieces())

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
            with _at(f"Line {line}"):
                raise (error if isinstance(error, Crowded) else too_deep(nesting)) from None

    def _record_lines(self, documents: Iterator[_Document]) -> Iterator[Part]:
        line = size = 0

        def lines() -> Iterator[tuple[int, object]]:
            nonlocal line, size
            for document in documents:
                line, size = line or document.line, size + document.size
                if size > self._max_run_bytes:
                    raise too_large(line, self._max_run_bytes)
                yield document.line, document.content

        for batch in trace_v1.decode_lines(lines(), project_id=self._project_id, now_ns=self._now_ns):
            yield Part(batch, "run", f"Line {line}", size)
            line = size = 0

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


def _inflated(read: Read) -> _Source:
    source = _Source(read)
    if source.head.startswith(b"\x1f\x8b"):
        return _Source(gzip.GzipFile(fileobj=io.BufferedReader(source, 2**18)).read)
    return source


def _is_record_line(document: _Document) -> bool:
    return isinstance(document.content, dict) and "record_type" in document.content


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
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{place}: {error}") from None
