"""Reads the headers and the body of a WSGI request, within the limits."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from wsgiref.types import InputStream, WSGIEnvironment

from spanreel.collector.access import Headers
from spanreel.collector.admission import Admission, Hold
from spanreel.model.errors import BadInput, LimitExceeded, TryAgain, UnsupportedMedia
from spanreel.model.settings import MIB, Limits

PROJECT_HEADER = "x-spanreel-project"

_READ_BYTES = MIB // 4
_INFLATE_BYTES = 2 * MIB
_MAX_GZIP_MEMBERS = 10_000
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PLAIN = ("", "identity")
_COMPRESSED = ("gzip", "x-gzip", "deflate")


def headers_of(environ: WSGIEnvironment) -> Headers:
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): value
        for key, value in environ.items()
        if key.startswith(("HTTP_", "CONTENT_"))
    }
    if PROJECT_HEADER in headers:
        # WSGI reads header bytes as Latin-1. Most clients write UTF-8, but Python's own writes Latin-1.
        with suppress(UnicodeError):
            headers[PROJECT_HEADER] = headers[PROJECT_HEADER].encode("latin-1").decode()
    return headers


@contextmanager
def admitted_body(environ: WSGIEnvironment, limits: Limits, admission: Admission) -> Iterator[bytes]:
    """The whole body, inflated. It counts against `admission` from its arrival until the block ends.

    Raises `BadInput` or `TryAgain`.
    """
    coding = environ.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    if coding not in _PLAIN + _COMPRESSED:
        raise UnsupportedMedia("This Content-Encoding is not supported. Use gzip, deflate or none.")
    length = _announced_length(environ, limits)
    with admission.hold(announced=length or 0) as hold:
        pieces: list[bytes] = []
        arriving = _arriving(environ["wsgi.input"], length, limits, hold, pieces)
        for piece in _inflated(arriving) if coding in _COMPRESSED else arriving:
            if hold.size + len(piece) > limits.max_request_bytes:
                raise too_large(limits)
            hold.grow(len(piece))
            pieces.append(piece)
        body = b"".join(pieces)
        pieces.clear()
        yield body


def too_large(limits: Limits) -> LimitExceeded:
    return LimitExceeded(
        f"The request is larger than {limits.max_request_bytes:,} bytes after decompression. "
        "Send smaller batches, or raise limits.max_request_bytes."
    )


def _announced_length(environ: WSGIEnvironment, limits: Limits) -> int | None:
    """None for a chunked body."""
    length = environ.get("CONTENT_LENGTH")
    if not length:
        return None if environ.get("wsgi.input_terminated") else 0
    if not (length.isdecimal() and len(length) < 100):
        raise BadInput("Content-Length is not a number of bytes.")
    if int(length) > limits.max_request_bytes:
        raise too_large(limits)
    return int(length)


def _arriving(
    stream: InputStream, length: int | None, limits: Limits, hold: Hold, pieces: list[bytes]
) -> Iterator[bytes]:
    """Room is held for bytes that have come, never for those that a sender only announces."""
    open_ended = length is None
    left = limits.max_request_bytes + 1 if length is None else length
    while left:
        with hold.receiving(pieces.clear):
            try:
                piece = stream.read(min(left, _READ_BYTES))
            except TimeoutError:
                raise TryAgain("The body stalled (limits.request_timeout_seconds). Try again.") from None
            except OSError:
                raise _cut_off() from None
        if not piece:
            if open_ended:
                return
            raise _cut_off()
        left -= len(piece)
        yield piece
    if open_ended:
        raise too_large(limits)


def _inflated(compressed: Iterator[bytes]) -> Iterator[bytes]:
    inflater, members = None, 0
    for data in compressed:
        while data or (inflater and not inflater.eof):
            if inflater is None or inflater.eof:
                inflater, members = zlib.decompressobj(_GZIP_OR_ZLIB), members + 1
                if members > _MAX_GZIP_MEMBERS:
                    raise LimitExceeded(f"The body has over {_MAX_GZIP_MEMBERS:,} gzip members. Use one.")
            try:
                piece = inflater.decompress(data, _INFLATE_BYTES)
            except zlib.error:
                raise BadInput(
                    "The body is not valid gzip or deflate data. Check Content-Encoding."
                ) from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if piece:
                yield piece
            elif not data:
                break
    if inflater and not inflater.eof:
        raise _cut_off()


def _cut_off() -> BadInput:
    return BadInput("The body is cut off or its chunks are malformed. Send the whole request again.")
