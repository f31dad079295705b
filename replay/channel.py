"""The only way out: JSON over HTTP to one checked address, for the length of one send."""

import hashlib
import socket
import ssl
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import reduce
from operator import getitem
from typing import Any

import httpx2
import msgspec

from spanreel.model.errors import BadInput
from spanreel.model.replay import Failure
from spanreel.model.values import Value
from spanreel.proto.json_text import parse_json
from spanreel.replay import destination
from spanreel.replay.driver import SendFailed
from spanreel.storage.agents import Registration

_MAX_NESTING = 64

_CHECK_CREDENTIAL = "Check the agent's credential."
_STATUSES: dict[int, tuple[Failure, str]] = {
    3: ("destination_refused", "Redirects are not followed, so register the final URL."),
    401: ("auth_failed", _CHECK_CREDENTIAL),
    403: ("auth_failed", _CHECK_CREDENTIAL),
    404: ("http_error", "Check the agent's URL and driver."),
    429: ("rate_limited", "Try again later."),
}
"""By status, or by its first digit."""


class HttpChannel:
    """A bare transport follows no redirect, retries nothing and ignores the environment's proxies."""

    def __init__(
        self,
        registration: Registration,
        text: str,
        *,
        traceparent: str,
        tls: ssl.SSLContext,
        timeout: float,
        max_reply_bytes: int,
        before_delivery: Callable[[], object],
    ) -> None:
        self._agent, self._credential = registration
        self._text, self._traceparent = text, traceparent
        self._timeout, self._max_reply_bytes = timeout, max_reply_bytes
        self._before_delivery = before_delivery
        self._transport = httpx2.HTTPTransport(verify=tls)
        self._addresses: list[str] = []
        self._sockets: list[socket.socket] = []
        self._lock = threading.Lock()
        self._cut = threading.Event()
        self._delivered = False
        self.request_sha256: str | None = None
        """Set as the message starts to leave."""
        self.http_status: int | None = None

    @property
    def url(self) -> str:
        return self._agent.url

    def credential_headers(self, name: str | None = None) -> dict[str, str]:
        if self._credential is None:
            return {}
        return {name: self._credential} if name else {"Authorization": f"Bearer {self._credential}"}

    def deliver(
        self,
        url: str,
        document: Value,
        *,
        text_at: Sequence[str | int],
        headers: Mapping[str, str] | None = None,
    ) -> Value:
        with self._lock:
            again, self._delivered = self._delivered, True
        if again:
            raise SendFailed("protocol_error", "The driver tried to send the message twice. Mend the driver.")
        body = msgspec.json.encode(document)
        try:
            exact = reduce(getitem, text_at, msgspec.json.decode(body)) == self._text
        except LookupError, TypeError:
            exact = False
        if not exact:
            raise SendFailed("protocol_error", "The driver's request lacks the exact words. Mend the driver.")
        headers = {**(headers or {}), "traceparent": self._traceparent}
        return self._exchange(url, body, headers, hashlib.sha256(body).hexdigest())

    def fetch(self, url: str, document: Value = None, *, headers: Mapping[str, str] | None = None) -> Value:
        return self._exchange(url, None if document is None else msgspec.json.encode(document), headers or {})

    def pause(self, seconds: float) -> None:
        self._cut.wait(seconds)
        self._require_open()

    def cut(self) -> None:
        """From any thread. Once it returns, nothing more leaves, and `request_sha256` is final."""
        with self._lock:
            self._cut.set()
            while self._sockets:
                with self._sockets.pop() as sock, suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        self._transport.close()

    def _require_open(self) -> None:
        if self._cut.is_set():
            raise SendFailed("timeout", "The send has ended.")

    def _exchange(
        self, address: str, body: bytes | None, headers: Mapping[str, str], digest: str | None = None
    ) -> Value:
        self._require_open()
        url = destination.parse_url(address)
        destination.check_origin(destination.parse_url(self.url), url)
        own = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "Spanreel"}
        own |= {"Content-Type": "application/json"} if body is not None else {}
        all_headers = httpx2.Headers(own)
        all_headers.update(headers)
        all_headers["Host"] = url.netloc.decode()
        try:
            with closing(self._respond(url, body, all_headers, digest)) as response:
                return self._read(response)
        except httpx2.TimeoutException:
            raise timed_out(self._timeout) from None
        except httpx2.NetworkError as error:
            cause = (
                "its certificate is not trusted" if "CERTIFICATE" in str(error) else "the connection failed"
            )
            raise SendFailed(
                "unreachable",
                f"Can't reach {destination.origin_of(url)}: {cause}. Check the URL, and that the agent runs.",
            ) from None
        except httpx2.ProtocolError, httpx2.DecodingError:
            raise SendFailed(
                "protocol_error", "The agent hung up early, or did not answer in HTTP. See its log."
            ) from None

    def _respond(
        self, url: httpx2.URL, body: bytes | None, headers: httpx2.Headers, digest: str | None
    ) -> httpx2.Response:
        def watch(event: str, info: dict[str, Any]) -> None:
            if event == "connection.connect_tcp.complete":
                # TLS takes the socket over, so `cut` needs a handle of its own.
                with self._lock:
                    self._sockets.append(info["return_value"].get_extra_info("socket").dup())
            elif event == "http11.send_request_headers.started":
                if digest:
                    self._before_delivery()
                with self._lock:
                    self._require_open()
                    self.request_sha256 = self.request_sha256 or digest

        self._addresses = self._addresses or self._checked_addresses(url)
        timeouts = dict.fromkeys(("read", "write", "pool"), self._timeout)
        while True:
            extensions = {
                "sni_hostname": url.raw_host.decode(),
                "timeout": timeouts | {"connect": self._timeout / len(self._addresses)},
                "trace": watch,
            }
            pinned = url.copy_with(host=self._addresses[0])
            request = httpx2.Request(
                "GET" if body is None else "POST",
                pinned,
                headers=headers,
                content=body,
                extensions=extensions,
            )
            try:
                return self._transport.handle_request(request)
            except httpx2.ConnectError, httpx2.ConnectTimeout:
                # Nothing was written yet, so trying the host's next address repeats no message.
                if len(self._addresses) == 1:
                    raise
                self._require_open()
                del self._addresses[0]

    def _checked_addresses(self, url: httpx2.URL) -> list[str]:
        try:
            found = socket.getaddrinfo(url.raw_host, destination.port_of(url), type=socket.SOCK_STREAM)
        except OSError:
            raise SendFailed(
                "unreachable", "The agent's host name does not resolve. Check the URL."
            ) from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        plain = self._credential is not None and url.scheme == "http" and not self._agent.allow_plain_http
        destination.check_addresses(addresses, plain_credential=plain)
        return addresses

    def _read(self, response: httpx2.Response) -> Value:
        status = self.http_status = response.status_code
        if not response.is_success:
            other: tuple[Failure, str] = ("http_error", "See its log.")
            outcome, remedy = _STATUSES.get(status) or _STATUSES.get(status // 100, other)
            raise SendFailed(outcome, f"The agent answered HTTP {status}. {remedy}", http_status=status)
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > self._max_reply_bytes:
                raise SendFailed(
                    "reply_too_large",
                    f"The reply is over {self._max_reply_bytes:,} bytes. Raise replay.max_reply_bytes.",
                )
        try:
            return parse_json(bytes(body), _MAX_NESTING)
        except BadInput:
            raise SendFailed(
                "protocol_error",
                f"The agent's answer is not JSON of at most {_MAX_NESTING} levels. Check its URL and driver.",
            ) from None


def timed_out(seconds: float) -> SendFailed:
    return SendFailed(
        "timeout",
        f"No whole reply came within {seconds:g} s; the agent may still be acting on the message. "
        "If it needs longer, raise replay.deadline_seconds.",
    )
