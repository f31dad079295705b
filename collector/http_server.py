"""The HTTP listener behind every port that speaks WSGI.

Cheroot parses requests and writes responses. Its own accept loop shakes hands with TLS clients one at a time,
and its fixed pool lets a few stalled clients take every thread, so here each connection has a thread.
"""

import errno
import selectors
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress
from wsgiref.types import WSGIApplication

from cheroot import wsgi

from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_connection import Connection
from spanreel.collector.tls import server_context
from spanreel.model.settings import Limits, Tls

MAX_CONNECTIONS = 512
MAX_HEADER_BYTES = 64 * 1024
DRAIN_SECONDS = 1.0
"""Listeners close one after another, and the process has five seconds in all."""

_BACKLOG = 4096
_OPEN_FILES = 8192
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_BEHIND_SECONDS = 0.25
"""A client that has kept the server waiting this long gives way when there is no room for another."""


class _Protocol(wsgi.Server):
    """Never started: it holds the settings that cheroot's requests read."""

    max_request_header_size = MAX_HEADER_BYTES
    software = "Spanreel"

    @property
    def can_add_keepalive_connection(self) -> bool:
        return self.ready


class HttpServer:
    def __init__(
        self,
        app: WSGIApplication,
        endpoint: Endpoint,
        *,
        purpose: str,
        setting: str,
        tls: Tls | None,
        limits: Limits,
        max_connections: int = MAX_CONNECTIONS,
    ) -> None:
        """`purpose` and `setting` name the listener, and the way to move it, in messages."""
        self.endpoint = endpoint
        self._purpose = purpose
        self._setting = setting
        self._tls = tls
        self._timeout = limits.request_timeout_seconds
        self._max_connections = max_connections
        self._protocol = _Protocol(endpoint, app, server_name="Spanreel", timeout=int(self._timeout))
        self._connections: set[Connection] = set()
        self._changed = threading.Condition()

    def start(self) -> None:
        """Once this returns, the port takes connections and `endpoint` has its real number."""
        context = server_context(self._tls) if self._tls else None
        _allow_more_open_files()
        listener = listen(self.endpoint, self._purpose, self._setting)
        self.endpoint = self._protocol.bind_addr = self.endpoint._replace(port=listener.getsockname()[1])
        self._protocol.ready = True
        self._wake, woken = socket.socketpair()
        self._acceptor = threading.Thread(
            target=self._accept_all, args=(listener, woken, context), name=self._purpose, daemon=True
        )
        self._acceptor.start()

    def close(self) -> None:
        """Requests in progress get a moment to finish. Their senders retry those that don't."""
        if not self._protocol.ready:
            return
        self._protocol.ready = False
        self._wake.close()
        self._acceptor.join()
        with self._changed:
            for connection in self._connections:
                if not connection.in_request:
                    connection.interrupt(socket.SHUT_RD)
            self._changed.wait_for(lambda: not self._connections, DRAIN_SECONDS)
            for connection in self._connections:
                connection.interrupt()

    def _accept_all(
        self, listener: socket.socket, woken: socket.socket, context: ssl.SSLContext | None
    ) -> None:
        with listener, woken, selectors.DefaultSelector() as selector:
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ)
            selector.register(woken, selectors.EVENT_READ)
            while selector.select() and self._protocol.ready:
                if len(self._connections) >= self._max_connections or not self._accept(listener, context):
                    self._make_room()

    def _accept(self, listener: socket.socket, context: ssl.SSLContext | None) -> bool:
        """False when the process has no file or thread left for another connection."""
        try:
            sock, address = listener.accept()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context:
                sock = context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            connection = Connection(sock, address, self._timeout)
        except OSError as error:
            return error.errno not in _OUT_OF_RESOURCES
        with self._changed:
            self._connections.add(connection)
        try:
            threading.Thread(target=self._serve, args=(connection,), name=self._purpose, daemon=True).start()
        except RuntimeError:
            self._forget(connection)
            return False
        return True

    def _make_room(self) -> None:
        """Drops the client that is furthest behind. If none is, newcomers wait in the listen backlog."""
        with self._changed:
            waits = {each: since for each in self._connections if (since := each.behind_since) is not None}
            slowest = min(waits, key=waits.__getitem__, default=None)
            if slowest and time.monotonic() - waits[slowest] > _BEHIND_SECONDS:
                slowest.interrupt()
            self._changed.wait(_BEHIND_SECONDS / 5)

    def _serve(self, connection: Connection) -> None:
        try:
            connection.serve(self._protocol, self._purpose)
        finally:
            self._forget(connection)

    def _forget(self, connection: Connection) -> None:
        with self._changed:
            self._connections.remove(connection)
            connection.close()
            self._changed.notify_all()


def _allow_more_open_files() -> None:
    """With the usual soft limit of 256 or 1,024, connections could leave the store no file to open."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            with suppress(ValueError, OSError):
                wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def listen(endpoint: Endpoint, purpose: str, setting: str) -> socket.socket:
    """Raises `ConfigError` with a cause and a remedy. A port that a killed server left is free at once."""
    try:
        return socket.create_server(
            endpoint,
            family=socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET,
            backlog=_BACKLOG,
            dualstack_ipv6=endpoint.host == "::" and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        # `create_server` adds the address to the cause, which the message already has.
        error.strerror = (error.strerror or "").partition(" (while")[0]
        raise endpoint.bind_failure(error, purpose, setting) from None
