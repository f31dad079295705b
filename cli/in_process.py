"""Lets the HTTP client call the application in this process, as a real server would."""

import io
from collections.abc import Iterable, Iterator
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import httpx2


class _Body(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(left))
        buffer[:count], self._left = left[:count], left[count:]
        return count


class InProcess(httpx2.BaseTransport):
    """`WSGITransport` alone would decode the path, and read a body of any size into memory first."""

    def __init__(self, app: WSGIApplication) -> None:
        self._app = app

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        assert isinstance(request.stream, httpx2.SyncByteStream)
        as_sent = {
            "REQUEST_URI": request.url.raw_path.decode(),
            "wsgi.input": io.BufferedReader(_Body(iter(request.stream))),
            "wsgi.input_terminated": True,
        }

        def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            return self._app(environ | as_sent, start_response)

        head = httpx2.Request(
            request.method, request.url, headers=request.headers, stream=httpx2.ByteStream(b"")
        )
        return httpx2.WSGITransport(application).handle_request(head)
