"""Sends OTLP over HTTP, as protobuf."""

import time
from email.utils import mktime_tz, parsedate_tz

import httpx2
import msgspec
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from spanreel.exporters.findings import Signal
from spanreel.exporters.otlp_backend import USER_AGENT, Answer, Backend, OtlpConfig, Verdict
from spanreel.model.errors import ConfigError

_VERDICTS: dict[int, Verdict] = {
    **dict.fromkeys((408, 425, 429), "unavailable"),
    **dict.fromkeys((401, 402, 403, 407), "denied"),
    **dict.fromkeys((404, 405, 410, 415, 501), "no_endpoint"),
    413: "too_large",
    500: "failed",
}
_VERDICTS_BY_HUNDRED: dict[int, Verdict] = {3: "no_endpoint", 4: "rejected"}
_PROTOBUF = "application/x-protobuf"
_MOST_ANSWER_BYTES = 64 * 1024
_EXAMPLE = "https://backend.example:4318"


class HttpConfig(OtlpConfig, frozen=True):
    traces_endpoint: str | None = None
    logs_endpoint: str | None = None


class _Partial(msgspec.Struct, rename="camel"):
    rejected_spans: int = 0
    rejected_log_records: int = 0
    error_message: str = ""


class _JsonAnswer(msgspec.Struct, rename="camel"):
    """Some servers answer protobuf with JSON."""

    partial_success: _Partial | None = None
    message: str = ""


class HttpBackend(Backend):
    def __init__(self, config: HttpConfig) -> None:
        super().__init__(config)
        self.takes_gzip = config.compression == "gzip"
        self._urls = {"traces": self._url("traces", config.traces_endpoint)}
        if config.logs and (config.endpoint or config.logs_endpoint):
            self._urls["logs"] = self._url("logs", config.logs_endpoint)
        self._tls = self.tls_context(any(url.scheme == "https" for url in self._urls.values()))

    def _url(self, signal: Signal, whole: str | None) -> httpx2.URL:
        setting = f"{signal}_endpoint" if whole else "endpoint"
        url = self.checked_url(whole or self.config.endpoint, setting, _EXAMPLE)
        if self.config.tls.insecure and url.scheme == "https":
            raise ConfigError(f"tls.insecure means no TLS, but {setting} starts with https://. Remove one.")
        if not whole:
            # Vendors often publish the whole URL for traces.
            url = url._replace(path=f"{url.path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}")
        try:
            return httpx2.URL(url.geturl())
        except httpx2.InvalidURL:
            raise ConfigError(f"{setting} is not an address. Write it like {_EXAMPLE}.") from None

    def open(self) -> None:
        own = {"user-agent": USER_AGENT, "content-type": _PROTOBUF, "accept-encoding": "identity"}
        self._client = httpx2.Client(
            headers=own | ({"content-encoding": "gzip"} if self.takes_gzip else {}) | self.headers,
            verify=self._tls,
            proxy=self.config.proxy_url or None,
            timeout=self.timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            follow_redirects=False,
            trust_env=False,
        )

    def close(self) -> None:
        self._client.close()

    def send(self, signal: Signal, body: bytes) -> Answer:
        if signal not in self._urls:
            return Answer("no_endpoint", "No address for logs is configured.")
        deadline, content = time.monotonic() + self.timeout, b""
        try:
            with self._client.stream("POST", self._urls[signal], content=body) as response:
                for piece in response.iter_raw():
                    content += piece
                    if len(content) > _MOST_ANSWER_BYTES or time.monotonic() > deadline:
                        break
        except httpx2.HTTPError as error:
            cause = self.quoted(str(error)) if isinstance(error, httpx2.NetworkError) else ""
            return Answer("unavailable", f"The backend can't be reached: {type(error).__name__}{cause}.")
        return self._answer(response, content)

    def _answer(self, response: httpx2.Response, content: bytes) -> Answer:
        status, kind = response.status_code, response.headers.get("content-type", "").lower()
        if not response.is_success:
            verdict = _VERDICTS.get(status) or _VERDICTS_BY_HUNDRED.get(status // 100, "unavailable")
            note = ", a redirect, which is never followed" if status // 100 == 3 else ""
            text = f"The backend answered {status}{note}{self.quoted(_message(kind, content))}."
            return Answer(verdict, text, wait_seconds=_wait_seconds(response.headers.get("retry-after", "")))
        if "html" in kind and content.lstrip().startswith(b"<"):
            return Answer("no_endpoint", "The backend answered with a web page.")
        if "json" in kind and (partial := _json(content).partial_success):
            return self.partial_success(
                partial.rejected_spans + partial.rejected_log_records, partial.error_message
            )
        return self.success(content if "json" not in kind else b"")


def _json(content: bytes) -> _JsonAnswer:
    try:
        return msgspec.json.decode(content, type=_JsonAnswer, strict=False)
    except ValueError, RecursionError, msgspec.DecodeError:
        return _JsonAnswer()


def _message(kind: str, content: bytes) -> str:
    """Only OTLP's own form of error is read, since other bodies may repeat the request."""
    if "protobuf" not in kind:
        return _json(content).message
    try:
        return str(Status.FromString(content).message)
    except DecodeError:
        return ""


def _wait_seconds(retry_after: str) -> float:
    try:
        date = parsedate_tz(retry_after)
        return max(0, mktime_tz(date) - time.time() if date else float(retry_after or 0))
    except ValueError, OverflowError:
        return 0
