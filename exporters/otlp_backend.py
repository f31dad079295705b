"""A backend that takes OTLP: how it is configured, and what its answers mean."""

import re
import ssl
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from google.protobuf.message import DecodeError
from msgspec import Meta
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanreel.exporters.findings import Signal
from spanreel.exporters.queueing import Duration, QueueSettings, seconds
from spanreel.model.errors import ConfigError
from spanreel.model.settings import Settings

Verdict = Literal["accepted", "unavailable", "denied", "no_endpoint", "too_large", "rejected", "failed"]
"""`rejected` blames the data. `failed` is a fault of the backend's own, which the data may have set off."""

USER_AGENT = "spanreel"

_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_OWN_HEADERS = ("content-type", "content-length", "content-encoding", "transfer-encoding", "accept-encoding")
_MESSAGE_CHARACTERS = 300


class ClientTls(Settings, frozen=True):
    insecure: bool = False
    """No TLS at all, for a gRPC endpoint that has no scheme."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class SendingQueue(QueueSettings, frozen=True):
    num_consumers: Annotated[int, Meta(gt=0, le=64)] = 4


class Retry(Settings, frozen=True):
    initial_interval: Duration = 1
    max_interval: Duration = 30


class OtlpConfig(Settings, frozen=True):
    endpoint: str = ""
    headers: dict[str, str | int] = {}
    tls: ClientTls = ClientTls()
    proxy_url: str | None = None
    compression: Literal["gzip", "none"] = "gzip"
    timeout: Duration = 30
    logs: bool = True
    sending_queue: SendingQueue = SendingQueue()
    retry: Retry = Retry()


class Answer(NamedTuple):
    verdict: Verdict
    text: str = ""
    """Safe to log."""
    rejected: int = 0
    """The records that a partial success left out."""
    wait_seconds: float = 0


class Backend(ABC):
    """Making one checks the config and opens nothing."""

    takes_gzip: bool
    """Whether `send` wants its body compressed already."""

    def __init__(self, config: OtlpConfig) -> None:
        self.config = config
        self.timeout = seconds(config.timeout, "timeout")
        self.headers = {name.lower(): str(value).strip() for name, value in config.headers.items()}
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ConfigError(
                    "headers: a name may hold only letters, digits and -_. Write `name: value`."
                )
            if name in _OWN_HEADERS:
                raise ConfigError(f"headers.{name}: the exporter sets this one itself. Remove it.")
            if not _HEADER_VALUE.fullmatch(value):
                raise ConfigError(f"headers.{name}: the value must be one line of printable ASCII.")
        self._secrets = {word for value in self.headers.values() for word in (value, *value.split()[1:])}
        if config.proxy_url:
            self.checked_url(config.proxy_url, "proxy_url", "http://proxy.example:3128")

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def send(self, signal: Signal, body: bytes) -> Answer:
        """One try. Called from many threads at once."""

    @abstractmethod
    def close(self) -> None: ...

    def checked_url(self, text: str, setting: str, example: str) -> SplitResult:
        """A URL may hold a password, so no message quotes it."""
        try:
            url = urlsplit(text.strip())
            is_sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_sound = False
        if not is_sound or re.search(r"[\x00-\x20\x7f]", text.strip()):
            raise ConfigError(f"{setting} is missing or is not an address. Write it like {example}.")
        self._secrets |= {url.password or "", unquote(url.password or ""), url.query}
        return url

    def tls_context(self, used: bool) -> ssl.SSLContext:
        """Says what is wrong with the files, which gRPC would report only as a failure to connect."""
        tls = self.config.tls
        ca, cert, key = (
            name and Path(name).expanduser() for name in (tls.ca_file, tls.cert_file, tls.key_file)
        )
        if not used and (ca or cert):
            raise ConfigError("tls names files, but the endpoint is not encrypted. Start it with https://.")
        if bool(cert) != bool(key):
            raise ConfigError("tls.cert_file and tls.key_file go together. Set both, or neither.")
        if not used:
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        setting = "tls.ca_file"
        try:
            context = ssl.create_default_context(cafile=ca or None)
            if cert:
                setting = "tls.cert_file and tls.key_file"
                # Without a password, OpenSSL would wait for one at the terminal.
                context.load_cert_chain(cert, key, password="")
        except OSError as error:
            cause = (
                "not PEM, or the key is encrypted or another's" if isinstance(error, ssl.SSLError) else None
            )
            raise ConfigError(f"Can't use {setting}: {cause or error.strerror}. Check the files.") from None
        return context

    def quoted(self, message: str) -> str:
        """A backend's own words, which may echo the credentials that it was sent."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) > 3:
                message = message.replace(secret, "[REDACTED]")
        return f" {message[:_MESSAGE_CHARACTERS]!r}" if message else ""

    def success(self, body: bytes) -> Answer:
        """The responses of traces and logs differ only in the names of their fields."""
        try:
            partial = ExportTraceServiceResponse.FromString(body).partial_success
        except DecodeError:
            return Answer("accepted")
        return self.partial_success(partial.rejected_spans, partial.error_message)

    def partial_success(self, rejected: int, message: str) -> Answer:
        text = f"The backend answered with a partial success{self.quoted(message)}."
        return Answer("accepted", text if rejected or message else "", max(rejected, 0))
