"""Cuts a file of traces, of any supported kind and size, into documents, without decoding them."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple, TypedDict

import msgspec

from spanreel.model.errors import BadInput
from spanreel.model.settings import Limits
from spanreel.proto import otlp
from spanreel.proto.json_stream import JsonStream, too_large
from spanreel.proto.json_text import parse_json
from spanreel.proto.otlp_pieces import PIECE_BYTES, Cutter, opens_otlp
from spanreel.proto.trace_documents import KINDS_OF_FILE, Document, Form, at
from spanreel.proto.trace_v1 import run_numbering

Read = Callable[[int], bytes]
"""Gives up to that many bytes, and none at the end."""

REQUESTS_IN_A_RUN = 16
"""A trace.v1 run is read whole, so it may be only this many times `limits.max_request_bytes`."""

_HEAD_BYTES = 512
_UNREAD_FORMATS = {b"PK\x03\x04": "a ZIP archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}


_HEADING: Any = {
    **dict.fromkeys(("record_type", "trace_id", "id"), str | None),
    **{key: msgspec.Raw for keys in otlp.TOP_LEVEL_KEYS.values() for key in keys},
}
"""What tells whether an object is a line of a trace.v1 run, and of which, or which signals of OTLP it has."""
_heading = msgspec.json.Decoder(TypedDict("Heading", _HEADING, total=False)).decode  # type: ignore[operator]


class _Text(NamedTuple):
    line: int
    text: bytes
    form: Form
    heading: Any = None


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
    """Raises `BadInput`, with the line and the cause, at the first thing that it can't cut."""

    def __init__(self, limits: Limits, notices: set[str]) -> None:
        self._limits, self._notices = limits, notices
        self._max_run_bytes = REQUESTS_IN_A_RUN * limits.max_request_bytes

    def documents(self, read: Read) -> Iterator[Document]:
        """The file may be compressed with gzip, and may be a tar archive of several."""
        try:
            source = _inflated(read)
            if source.head[257:262] != b"ustar":
                yield from self._file("", source)
                return
            with tarfile.open(fileobj=io.BufferedReader(source), mode="r|", errors="replace") as archive:
                for member in archive:
                    # macOS puts a `._NAME` of its own beside each file.
                    if member.isfile() and "/._" not in f"/{member.name}":
                        with at(member.name):
                            yield from self._file(member.name, _inflated(archive.extractfile(member).read))  # type: ignore[union-attr]
        except gzip.BadGzipFile, zlib.error, EOFError, tarfile.TarError:
            raise BadInput("The gzip or tar data is damaged or cut off. Get the whole file.") from None

    def _file(self, member: str, source: _Source) -> Iterator[Document]:
        if format := _UNREAD_FORMATS.get(source.head[:4]):
            raise BadInput(f"The file is {format}. Unpack it, and import what it holds.")
        stream = JsonStream(source.head[:4], io.BufferedReader(source, 2**18), self._max_run_bytes)
        for form, texts in groupby(self._texts(stream), lambda each: each.form):
            if form == "lines":
                yield from self._runs(member, texts)
            else:
                for line, text, _, heading in texts:
                    signals = otlp.signals_of(heading) if form == "otlp" else []
                    yield Document(member, form, [line], [text], len(text), signals)

    def _runs(self, member: str, texts: Iterator[_Text]) -> Iterator[Document]:
        number_of = run_numbering()
        for _, lines in groupby(texts, lambda each: number_of(each.heading)):
            run = Document(member, "lines", [], [], 0)
            for line, text, _, _ in lines:
                run.lines.append(line)
                run.texts.append(text)
                run.size += len(text)
                if run.size > self._max_run_bytes:
                    raise too_large(run.lines[0], self._max_run_bytes)
            yield run

    def _texts(self, stream: JsonStream) -> Iterator[_Text]:
        while stream.peek():
            for line, text, heading in stream.whole_lines(_heading, min(PIECE_BYTES, self._max_run_bytes)):
                yield _Text(line, text, _form(text, heading), heading)
            if not (start := stream.peek()):
                return
            for _ in stream.items() if start == b"[" else [None]:
                head, line = stream.peek(_HEAD_BYTES), stream.line
                if head and not head.startswith(b"{"):
                    raise BadInput(f"Line {line}: expected a JSON object. Import {KINDS_OF_FILE}.")
                if not opens_otlp(head):
                    text = stream.value()
                    heading = self._heading(text)
                    yield _Text(line, text, _form(text, heading), heading)
                elif (small := stream.value_within(PIECE_BYTES)) is not None:
                    yield _Text(line, small, "otlp")
                else:
                    cutter = Cutter(stream, self._limits.max_request_bytes, self._notices)
                    yield from (_Text(line, text, "cut otlp") for line, text in cutter.pieces())

    def _heading(self, text: bytes) -> Any:
        try:
            return _heading(text)
        except msgspec.DecodeError:
            try:
                return parse_json(text, otlp.document_nesting(self._limits.max_nesting))
            except BadInput:
                return {}  # Decoding it will tell the cause.


def _form(text: bytes, heading: Any) -> Form:
    return "lines" if "record_type" in heading else "otlp" if opens_otlp(text[:_HEAD_BYTES]) else "other"


def _inflated(read: Read) -> _Source:
    source = _Source(read)
    if source.head.startswith(b"\x1f\x8b"):
        return _Source(gzip.GzipFile(fileobj=io.BufferedReader(source, 2**18)).read)
    return source
