"""Reads a captured call: undoes its compression, assembles its stream, and decides how it ended."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate

import pyarrow
from msgspec import Struct, field

from spanreel.collector.receivers.llm_proxy_capture import Capture
from spanreel.model.errors import BadInput
from spanreel.model.settings import MIB, Limits
from spanreel.proto.json_text import parse_json
from spanreel.proto.model_api import ApiFailure, ModelRequest, ModelResponse, as_object

_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip", "br": "brotli", "zstd": "zstd"}
"""Arrow's names. Its gzip reads zlib streams too."""
_SALVAGE_BYTES = 32
"""A read that meets the cut in a compressed stream returns nothing, so such a stream is read in sips."""
_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_EVENT_STREAM = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:data:|event:|id:|retry:|:)")
_ERROR_EXCERPT_BYTES = 2000
_UNFINISHED = ApiFailure("incomplete_stream", "The stream ended before the answer was complete.")


class ProxiedCall(Struct, kw_only=True):
    capture: Capture
    request: ModelRequest = field(default_factory=ModelRequest)
    response: ModelResponse = field(default_factory=ModelResponse)
    failure: ApiFailure | None = None
    streamed: bool = False
    first_token_ns: int | None = None
    unread: str = ""
    """Why the request or the answer could not be read."""


def read_call(capture: Capture, limits: Limits) -> ProxiedCall:
    call = ProxiedCall(capture=capture, failure=capture.failure)
    try:
        body = _inflated(_joined(capture.request, limits), capture.headers, limits, cut=False)
        call.request = capture.api.read_request(as_object(parse_json(body, limits.max_nesting)))
    except BadInput as error:
        call.unread = f"The request could not be read: {error}"
    if capture.status is None:
        return call
    body = b""
    try:
        raw = _joined([chunk for _, chunk in capture.answer], limits)
        body = _inflated(raw, capture.answer_headers, limits, cut=capture.failure is not None)
        # Some servers label a stream as plain text, or not at all.
        if _EVENT_STREAM.match(body) or (call.request.parameters.get("stream") and not body):
            _read_stream(call, body, limits, timed=body is raw)
        else:
            call.response = capture.api.read_response(as_object(parse_json(body, limits.max_nesting)))
    except BadInput as error:
        if capture.failure is None and capture.status < 300:
            call.unread = call.unread or f"The answer could not be read: {error}"
    if capture.status >= 300:
        stated = call.response.failure or ApiFailure("", body[:_ERROR_EXCERPT_BYTES].decode(errors="ignore"))
        message = f"HTTP {capture.status}: {stated.message}".removesuffix(": ")
        call.failure = ApiFailure(stated.type or str(capture.status), message)
    elif call.response.failure:
        call.failure = call.response.failure
    return call


def _read_stream(call: ProxiedCall, body: bytes, limits: Limits, *, timed: bool) -> None:
    """`timed` says that offsets in the body are offsets in the chunks."""
    capture = call.capture
    assembler, first_token_at, done = capture.api.assembler(), None, False
    for data, end in _events(body):
        done |= data == b"[DONE]"
        # The last event may be cut off, and some servers send events that are no JSON.
        with suppress(BadInput):
            if assembler.add(as_object(parse_json(data, limits.max_nesting))) and first_token_at is None:
                first_token_at = end
    call.streamed, call.response = True, capture.api.read_response(assembler.document())
    if first_token_at is not None and timed:
        ends = list(accumulate(len(chunk) for _, chunk in capture.answer))
        call.first_token_ns = capture.answer[bisect_left(ends, first_token_at)][0]
    if not (done or assembler.complete):
        call.failure = call.failure or _UNFINISHED
    elif done or (call.failure and call.failure.type == "client_disconnected"):
        # A client that has the whole answer need not stay for the end of the stream.
        call.failure = None


def _events(body: bytes) -> Iterator[tuple[bytes, int]]:
    """The data of each server-sent event, and the offset at which the event ends."""
    data: list[bytes] = []
    for match in _LINE.finditer(body):
        line = match[1].removeprefix(b"\xef\xbb\xbf")
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif not line and data:
            yield b"\n".join(data), match.end()
            data = []


def _joined(chunks: list[bytes], limits: Limits) -> bytes:
    if sum(map(len, chunks)) > limits.max_request_bytes:
        raise BadInput("It is larger than limits.max_request_bytes.")
    return b"".join(chunks)


def _inflated(body: bytes, headers: Mapping[str, str], limits: Limits, *, cut: bool) -> bytes:
    coding = headers.get("content-encoding", "").strip().lower()
    if coding in ("", "identity") or not body:
        return body
    if coding not in _CODECS:
        raise BadInput("Its Content-Encoding is none of gzip, deflate, br and zstd.")
    inflated = bytearray()
    stream = pyarrow.CompressedInputStream(pyarrow.BufferReader(body), _CODECS[coding])
    try:
        while piece := stream.read(_SALVAGE_BYTES if cut else MIB):
            inflated += piece
            if len(inflated) > limits.max_request_bytes:
                raise BadInput("It inflates to more than limits.max_request_bytes.")
    except OSError:
        if not cut:
            raise BadInput(f"It is not valid {coding} data.") from None
    return bytes(inflated)
