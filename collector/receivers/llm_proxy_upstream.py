"""The proxy's connections to one upstream. A wait on them ends when the client that it serves has left."""

import re
import select
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpcore2

from spanreel.collector.access import is_loopback
from spanreel.model.errors import BadInput, ConfigError

RawHeaders = list[tuple[bytes, bytes]]

FAILURES = (httpcore2.TimeoutException, httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError)

_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 30
_IDLE_CONNECTIONS = 16
_LOOK_SECONDS = 0.1
"""Shorter than any client's pause before a retry, so that the attempt it gave up on is recorded first."""

_CLIMBS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\;]|$)")

_client: ContextVar[socket.socket] = ContextVar("client")


class ClientLeft(ConnectionError):
    pass


class Upstream:
    def __init__(self, name: str, url: str, timeout: float) -> None:
        """Opens nothing. Messages leave the URL out, since a wrong one may hold a password."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
            raise ConfigError(f"upstreams: {name!r} becomes part of a URL. Use letters, digits, - and _.")
        try:
            parts = urlsplit(url.strip())
            self.host, self.port = parts.hostname or "", parts.port
        except ValueError:
            self.host = ""
        if not self.host or parts.scheme not in ("http", "https") or not re.fullmatch("[!-~]+", url.strip()):
            raise ConfigError(f"upstreams.{name}: write a whole URL, as in https://api.openai.com.")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ConfigError(
                f"upstreams.{name}: remove the credentials or the query from the URL. Clients send their own."
            )
        self.name, self._parts = name, parts
        self._timeouts = {"connect": _CONNECT_SECONDS, "write": timeout, "read": timeout}

    def open(self) -> None:
        self._pool = httpcore2.ConnectionPool(
            ssl_context=httpcore2.default_ssl_context() if self._parts.scheme == "https" else None,
            proxy=self._outbound_proxy(),
            max_connections=None,
            max_keepalive_connections=_IDLE_CONNECTIONS,
            keepalive_expiry=_KEEP_ALIVE_SECONDS,
            network_backend=_Backend(),
        )

    def close(self) -> None:
        self._pool.close()

    def path_to(self, rest: str) -> str:
        """The upstream's path for what follows its name in a request's. It can't leave the configured one."""
        if _CLIMBS.search(unquote(unquote(rest))):
            raise BadInput("A path through the proxy may not hold `..`. Remove it.")
        return self._parts.path.rstrip("/") + rest or "/"

    @contextmanager
    def send(
        self, method: str, target: str, headers: RawHeaders, body: Iterator[bytes], client: socket.socket
    ) -> Iterator[httpcore2.Response]:
        """Raises `ClientLeft` or one of `FAILURES`, also while the answer is read. Follows no redirect."""
        _client.set(client)
        url = httpcore2.URL(
            scheme=self._parts.scheme, host=self.host, port=self.port, target=target.encode("latin-1")
        )
        request = httpcore2.Request(
            method,
            url,
            headers=[(b"Host", self._parts.netloc.encode()), *headers],
            content=body,
            extensions={"timeout": self._timeouts},
        )
        response = self._pool.handle_request(request)
        try:
            yield response
        finally:
            response.close()

    def _outbound_proxy(self) -> httpcore2.Proxy | None:
        """The one that the environment names, which the client would have used itself."""
        url = getproxies().get(self._parts.scheme)
        if not url or is_loopback(self.host) or proxy_bypass(self.host):
            return None
        parts = urlsplit(url if "://" in url else f"http://{url}")
        auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        return httpcore2.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth=auth)


class _Backend(httpcore2.SyncBackend):
    def connect_tcp(self, *arguments: Any, **options: Any) -> httpcore2.NetworkStream:
        return _WatchfulStream(super().connect_tcp(*arguments, **options))


class _WatchfulStream(httpcore2.NetworkStream):
    """A model goes on writing, and billing, until its connection closes."""

    def __init__(self, stream: httpcore2.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        started = time.monotonic()
        while True:
            try:
                return self._stream.read(max_bytes, _LOOK_SECONDS)
            except httpcore2.ReadTimeout:
                if _has_left(_client.get()):
                    raise ClientLeft from None
                if timeout is not None and time.monotonic() - started > timeout:
                    raise

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, timeout)

    def close(self) -> None:
        self._stream.close()

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.NetworkStream:
        return _WatchfulStream(self._stream.start_tls(ssl_context, server_hostname, timeout))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


def _has_left(client: socket.socket) -> bool:
    timeout = client.gettimeout()
    client.settimeout(0)
    try:
        return not socket.socket.recv(client, 1, socket.MSG_PEEK) or _closed_behind_data(client)
    except BlockingIOError:
        return False
    except OSError:
        return True
    finally:
        client.settimeout(timeout)


def _closed_behind_data(client: socket.socket) -> bool:
    """TLS says goodbye in a record of its own. Where this can't be seen past, the next write finds out."""
    if not hasattr(select, "POLLRDHUP"):
        return False
    poller = select.poll()
    poller.register(client, select.POLLRDHUP)
    return bool(poller.poll(0))
