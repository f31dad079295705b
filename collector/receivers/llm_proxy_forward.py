"""Passes a request to its upstream and the answer back, unchanged, and keeps a copy for the recorder."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from itertools import chain
from wsgiref.types import StartResponse, WSGIEnvironment

import httpcore2
import msgspec

from spanreel.collector.http_body import PROJECT_HEADER
from spanreel.collector.receiver import ReceiverContext
from spanreel.collector.receivers.llm_proxy_capture import Capture, Copy
from spanreel.collector.receivers.llm_proxy_recorder import LABEL, Recorder
from spanreel.collector.receivers.llm_proxy_upstream import FAILURES, ClientLeft, RawHeaders, Upstream
from spanreel.collector.yaml_file import unknown_name
from spanreel.model.batch import DEFAULT_PROJECT
from spanreel.model.errors import BadInput, NotFound, SpanreelError, Unauthenticated
from spanreel.proto import anthropic_messages, openai_chat, openai_responses
from spanreel.proto.model_api import ApiFailure, ModelApi

KEY_HEADER = "x-spanreel-key"
SESSION_HEADER = "x-spanreel-session"
PERSON_HEADER = "x-spanreel-person"

_APIS = (openai_chat.API, openai_responses.API, anthropic_messages.API)
_HOP_BY_HOP = frozenset(
    (b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection")
) | {b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_OURS = re.compile(rb"(?i)host$|expect$|content[-_]length$|transfer_encoding$|x[-_]spanreel[-_]").match
_MAX_ID_CHARACTERS = 256
_READ_BYTES = 256 * 1024


class ProxyApplication:
    def __init__(
        self, context: ReceiverContext, upstreams: Mapping[str, Upstream], recorder: Recorder
    ) -> None:
        self._context, self._upstreams, self._recorder = context, upstreams, recorder
        self.stopping = False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_ns = time.time_ns()
        raw = _request_headers(environ)
        headers = _by_name(raw)
        path, mark, query = environ["REQUEST_URI"].partition("?")
        name, slash, rest = path[1:].partition("/")
        try:
            project_id = self._project(headers)
            if name not in self._upstreams:
                hint = unknown_name("upstream", name[:64], self._upstreams)
                raise NotFound(f"The path must begin with the name of an upstream, and has an {hint}")
            upstream = self._upstreams[name]
            path = upstream.path_to(slash + rest)
        except SpanreelError as error:
            # The path may hold anything, so the log does not repeat it.
            noted = "The path names no upstream." if isinstance(error, NotFound) else str(error)
            self._context.meter.refused(LABEL, error.code, noted)
            return _refuse(environ, start_response, error.http_status, ApiFailure(error.code, str(error)))

        api, capture = _api_of(environ["REQUEST_METHOD"], path), None
        if api:
            capture = Capture(
                api=api,
                upstream=upstream,
                project_id=project_id,
                session_key=headers.get(SESSION_HEADER, ""),
                person_id=headers.get(PERSON_HEADER, ""),
                connection=(environ["REMOTE_ADDR"], environ["REMOTE_PORT"]),
                headers=headers,
                query=query,
                start_ns=start_ns,
            )
        with self._recorder.copy(capture) as copy:
            call = _Call(environ, start_response, upstream, copy)
            try:
                return call.forward(path + mark + query, _passed_on(raw, headers))
            except OSError:
                copy.finish(_STOPPED if self.stopping else _CLIENT_LEFT)
                # This ends the connection without the chunk that would mark the answer as whole.
                raise ClientLeft from None

    def _project(self, headers: dict[str, str]) -> str:
        """Where the call is recorded, once its caller is known to be allowed to write there."""
        try:
            caller = self._context.access.caller(
                {**headers, "authorization": f"Bearer {headers.get(KEY_HEADER, '')}"}
            )
        except Unauthenticated:
            raise Unauthenticated(
                f"Spanreel's proxy needs one of its own keys in the header {KEY_HEADER}. "
                "The provider's key stays where it is."
            ) from None
        for name in (PROJECT_HEADER, SESSION_HEADER, PERSON_HEADER):
            if len(headers.get(name, "")) > _MAX_ID_CHARACTERS:
                raise BadInput(f"{name} is longer than {_MAX_ID_CHARACTERS} characters. Shorten it.")
        only = min(caller.projects) if caller.projects and len(caller.projects) == 1 else DEFAULT_PROJECT
        project_id = headers.get(PROJECT_HEADER) or only
        caller.require("traces:write", project_id)
        return project_id


_CLIENT_LEFT = ApiFailure("client_disconnected", "The client hung up before the answer was complete.")
_STOPPED = ApiFailure("proxy_stopped", "Spanreel stopped before the answer was complete.")


class _Call:
    def __init__(
        self, environ: WSGIEnvironment, start_response: StartResponse, upstream: Upstream, copy: Copy
    ) -> None:
        self._environ, self._start_response = environ, start_response
        self._upstream, self._copy = upstream, copy
        self._answering = False

    def forward(self, target: str, headers: RawHeaders) -> Iterable[bytes]:
        """Raises `OSError` when the client has left, or must see that the answer is cut off."""
        environ = self._environ
        if environ["wsgi.input_terminated"]:
            headers.append((b"Transfer-Encoding", b"chunked"))
        elif length := environ.get("CONTENT_LENGTH"):
            headers.append((b"Content-Length", length.encode()))
        method, client = environ["REQUEST_METHOD"], environ["spanreel.socket"]
        try:
            with self._upstream.send(method, target, headers, self._body(), client) as response:
                self._relay(response)
        except FAILURES as error:
            status, failure = self._describe(error)
            self._copy.finish(failure)
            if self._answering:
                raise ConnectionAbortedError from None
            return _refuse(environ, self._start_response, status, failure)
        return []

    def _body(self) -> Iterator[bytes]:
        """What is recorded is read first, so that the record has it even if the upstream never does."""
        pieces = iter(lambda: self._environ["wsgi.input"].read(_READ_BYTES), b"")
        first = []
        while self._copy.active and (piece := next(pieces, b"")):
            first.append(piece)
            self._copy.add_request(piece)
        return chain(first, pieces)

    def _relay(self, response: httpcore2.Response) -> None:
        by_name = _by_name(response.headers)
        headers = _end_to_end(response.headers, by_name)
        if "transfer-encoding" in by_name:
            headers = [(name, value) for name, value in headers if name.lower() != b"content-length"]
        self._copy.begin_answer(response.status, by_name)
        reason = response.extensions.get("reason_phrase", b"").decode("latin-1")
        write = self._start_response(
            f"{response.status} {reason}",
            [(name.decode(), value.decode("latin-1")) for name, value in headers],
        )
        self._answering = True
        write(b"")
        for chunk in response.iter_stream():
            self._copy.add_answer(chunk)
            write(chunk)

    def _describe(self, error: Exception) -> tuple[int, ApiFailure]:
        """Only the system's own words are passed on. A protocol error may quote a header."""
        who = f"The upstream {self._upstream.name}"
        if isinstance(error, httpcore2.LocalProtocolError):
            return 400, ApiFailure("bad_input", "A header or the path holds characters that HTTP forbids.")
        if isinstance(error, httpcore2.TimeoutException):
            return 504, ApiFailure("upstream_timeout", f"{who} timed out ({type(error).__name__}).")
        if isinstance(error, httpcore2.ConnectError | httpcore2.ProxyError):
            advice = "Check its URL in Spanreel's config."
            return 502, ApiFailure("upstream_unreachable", f"{who} can't be reached: {error}. {advice}")
        return 502, ApiFailure("upstream_disconnected", f"{who} broke off before its answer was complete.")


def _api_of(method: str, path: str) -> ModelApi | None:
    return next(
        (api for api in _APIS if method == "POST" and path.rstrip("/").endswith(api.path_suffix)), None
    )


def _request_headers(environ: WSGIEnvironment) -> RawHeaders:
    """As they were sent. WSGI's view of them loses repeated names and those with an underscore."""
    headers: RawHeaders = []
    for line in environ["spanreel.header_lines"][:-1]:
        if line[:1] in b" \t" and headers:
            name, value = headers.pop()
            headers.append((name, value + b" " + line.strip()))
        else:
            name, _, value = line.partition(b":")
            headers.append((name.strip(), value.strip()))
    return headers


def _by_name(headers: RawHeaders) -> dict[str, str]:
    found: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        # Most clients write UTF-8, but Python's own writes Latin-1.
        with suppress(UnicodeError):
            value = raw_value.decode()
        found[name] = f"{found[name]}, {value}" if name in found else value
    return found


def _end_to_end(headers: RawHeaders, by_name: dict[str, str]) -> RawHeaders:
    listed = {name.strip().encode() for name in by_name.get("connection", "").lower().split(",")}
    dropped = _HOP_BY_HOP | listed
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def _passed_on(headers: RawHeaders, by_name: dict[str, str]) -> RawHeaders:
    return [(name, value) for name, value in _end_to_end(headers, by_name) if not _OURS(name)]


def _refuse(
    environ: WSGIEnvironment, start_response: StartResponse, status: int, failure: ApiFailure
) -> list[bytes]:
    """In a shape that the clients of both providers can show."""
    error = {"code": failure.type, "type": failure.type, "message": failure.message}
    body = msgspec.json.encode({"type": "error", "error": error})
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    start_response(f"{status} {HTTPStatus(status).phrase}", [*headers, ("X-Spanreel-Error", failure.type)])
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]
