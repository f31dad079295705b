"""Serves the requests of one HTTP connection with cheroot, and keeps track of how slow its client is."""

import io
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from cheroot import server as cheroot

from spanreel.collector.failure import unexpected

_MIN_BYTES_PER_SECOND = 1024
"""A client that is slower than this uses up its timeout as if it had stalled."""

_BUFFER_BYTES = 64 * 1024
_SEND_BYTES = 256 * 1024
_LINGER_SECONDS = 10
_MAX_LINE_BYTES = 4096
_MAX_TRAILERS = 64
_chunk_size = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n").fullmatch


class _Wire(io.RawIOBase):
    """The socket as a file. Waiting for the client spends its patience, and moving bytes earns it back."""

    def __init__(self, sock: socket.socket, timeout: float) -> None:
        sock.settimeout(timeout)
        self.sock = sock
        self.timeout = self.patience = timeout
        self.behind_since: float | None = None
        """Set during a wait for the client: its start, less the patience already spent."""
        self.hold_next_write = False
        self._held = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._moved(self.wait(self.sock.recv_into, buffer))

    def write(self, data: Any) -> int:
        """A response's head is held back, to leave in one packet with the start of its body."""
        if self.hold_next_write:
            self.hold_next_write, self._held = False, data
            return len(data)
        left, self._held = memoryview(self._held + data), b""
        while left:
            left = left[self._moved(self.wait(self.sock.send, left[:_SEND_BYTES])) :]
        return len(data)

    def wait[T](self, operation: Callable[..., T], *arguments: Any) -> T:
        if self.patience <= 0:
            raise TimeoutError("timed out")
        started = time.monotonic()
        self.behind_since = started - (self.timeout - self.patience)
        try:
            return operation(*arguments)
        finally:
            self.behind_since = None
            self.patience -= time.monotonic() - started

    def _moved(self, count: int) -> int:
        self.patience = min(self.timeout, self.patience + count / _MIN_BYTES_PER_SECOND)
        return count


class _Body(io.BufferedIOBase):
    """`wsgi.input`. Cheroot's own buffers a chunk of any size, and takes a cut-off body for a whole one."""

    def __init__(self, source: io.BufferedReader, length: int | None) -> None:
        """A length of None means chunks."""
        self._source = source
        self._left = length or 0
        self._more_chunks = length is None

    @property
    def finished(self) -> bool:
        return not (self._left or self._more_chunks)

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        wanted = sys.maxsize if size is None or size < 0 else size
        data = io.BytesIO()
        while wanted and not self.finished:
            if not self._left:
                self._start_chunk()
                continue
            count = min(wanted, self._left, _SEND_BYTES)
            if data.write(self._source.read(count)) < count:
                raise ConnectionError("The body is cut off.")
            wanted -= count
            self._left -= count
            if self._more_chunks and not self._left and self._source.read(2) != b"\r\n":
                raise ConnectionError("A chunk is longer than it says.")
        return data.getvalue()

    def _start_chunk(self) -> None:
        match = _chunk_size(self._source.readline(_MAX_LINE_BYTES))
        if match is None:
            raise ConnectionError("A chunk has no size.")
        self._left = int(match[1], 16)
        if not self._left:
            if all(self._source.readline(_MAX_LINE_BYTES) != b"\r\n" for _ in range(_MAX_TRAILERS)):
                raise ConnectionError("The trailers have no end.")
            self._more_chunks = False


class _HeaderReader(cheroot.HeaderReader):
    def _allow_header(self, key_name: bytes) -> bool:
        """To WSGI, `Content_Length` and `Content-Length` are one header; to a proxy in front they are two."""
        return b"_" not in key_name


class _Request(cheroot.HTTPRequest):
    server: Any
    conn: Any

    def header_reader(self, source: Any, headers: dict[bytes, bytes]) -> None:
        """Also keeps the lines as they came, for an application that passes them on."""
        self.header_lines: list[bytes] = []

        def readline() -> bytes:
            self.header_lines.append(source.readline())
            return self.header_lines[-1]

        _HeaderReader()(SimpleNamespace(readline=readline), headers)

    def respond(self) -> None:
        if self.conn.is_tls:
            self.scheme = b"https"
        if self.chunked_read and self.inheaders.pop(b"Content-Length", None) is not None:
            self.close_connection = True
        length = self.inheaders.get(b"Content-Length", b"0")
        if not length.isdigit():
            self.close_connection = True
            self.simple_response("400 Bad Request", "Malformed Content-Length Header.")
            return
        self.rfile = self.body = _Body(self.conn.rfile, None if self.chunked_read else int(length))
        gateway = self.server.gateway(self)
        gateway.env |= {"spanreel.socket": self.conn.wfile.sock, "spanreel.header_lines": self.header_lines}
        gateway.respond()
        self.conn.wfile.write(b"0\r\n\r\n" if self.chunked_write else b"")

    def send_headers(self) -> None:
        if not self.body.finished:
            self.close_connection = True
        self.conn.wfile.patience = self.conn.wfile.timeout
        self.conn.wfile.hold_next_write = True
        super().send_headers()


class Connection:
    """Has the attributes that cheroot's request and gateway expect of a connection."""

    ssl_env = None

    def __init__(self, sock: socket.socket, address: Any, timeout: float) -> None:
        self.remote_addr, self.remote_port = address[:2]
        self.is_tls = isinstance(sock, ssl.SSLSocket)
        self.wfile = _Wire(sock, timeout)
        self.rfile = io.BufferedReader(self.wfile, _BUFFER_BYTES)
        self.in_request = False

    @property
    def behind_since(self) -> float | None:
        return self.wfile.behind_since

    def serve(self, server: Any, purpose: str) -> None:
        """Returns when the connection has no further use."""
        wire = self.wfile
        with suppress(OSError):
            if isinstance(wire.sock, ssl.SSLSocket):
                wire.wait(wire.sock.do_handshake)
            while server.ready and self.rfile.peek(1):
                self.in_request, wire.patience = True, wire.timeout
                keep_open = self._answer(_Request(server, self), purpose)
                self.in_request, wire.patience = False, wire.timeout
                if not keep_open:
                    self._linger(server)
                    return

    def interrupt(self, how: int = socket.SHUT_RDWR) -> None:
        """Ends any wait for the client. Safe from another thread, which `SSLSocket.shutdown` is not."""
        with suppress(OSError):
            socket.socket.shutdown(self.wfile.sock, how)

    def close(self) -> None:
        self.wfile.sock.close()

    def _answer(self, request: _Request, purpose: str) -> bool:
        try:
            request.parse_request()
        except ValueError, UnboundLocalError:  # Cheroot lets a few malformed heads through as these.
            request.simple_response("400 Bad Request", "Malformed request.")
        if not request.ready:
            return False
        try:
            request.respond()
        except ConnectionError, TimeoutError, ssl.SSLError:
            return False
        except Exception as error:
            answer = unexpected(error, purpose)
            if not request.sent_headers:
                request.simple_response(
                    f"{answer.http_status} {HTTPStatus(answer.http_status).phrase}", str(answer)
                )
            return False
        return not request.close_connection

    def _linger(self, server: Any) -> None:
        """Discards what the client is still sending. Closing on unread bytes would destroy the answer."""
        self.wfile.write(b"")
        self.interrupt(socket.SHUT_WR)
        deadline = time.monotonic() + _LINGER_SECONDS
        while server.ready and time.monotonic() < deadline and self.rfile.read1(_BUFFER_BYTES):
            pass
