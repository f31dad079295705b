import http.client
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import trustme

from spanreel.collector.admission import Admission
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_body import admitted_body
from spanreel.collector.http_server import HttpServer
from spanreel.model.errors import ConfigError, SpanreelError
from spanreel.model.settings import MIB, Limits, Tls
from tests.collector.otlp_rig import certificate

POST = b"POST / HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


class Echo:
    def __init__(self):
        self.admission = Admission(MIB)
        self.entered = threading.Event()
        self.go_on = threading.Event()

    def __call__(self, environ, start_response):
        path, status = environ["PATH_INFO"], "200 OK"
        if path == "/crash":
            raise ValueError("priv" + "ate")
        if path in ("/stream", "/endless"):
            start_response(status, [])
            return self._stream() if path == "/stream" else iter(lambda: bytes(MIB), None)
        try:
            with admitted_body(environ, Limits(max_request_bytes=2 * MIB), self.admission) as body:
                body = body or environ["wsgi.url_scheme"].encode()
        except SpanreelError as error:
            status, body = f"{error.http_status} Refused", str(error).encode()
        start_response(status, [("Content-Length", str(len(body)))])
        return [body]

    def _stream(self):
        yield b"first"
        self.entered.set()
        self.go_on.wait(30)
        yield b"last"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def app():
    app = Echo()
    yield app
    app.go_on.set()


@pytest.fixture
def serve(stack, app):
    def serve(port=0, tls=None, timeout=30, **options):
        limits = Limits(request_timeout_seconds=timeout)
        server = HttpServer(
            app,
            Endpoint("127.0.0.1", port),
            purpose="echo",
            setting="--port",
            tls=tls,
            limits=limits,
            **options,
        )
        server.start()
        stack.callback(server.close)
        return server

    return serve


@pytest.fixture
def send(stack):
    def send(server, data):
        sock = stack.enter_context(socket.create_connection(server.endpoint, timeout=20))
        sock.sendall(data)
        return sock

    return send


def answer(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response


def ask(server, body=b"hello", path="/"):
    with closing(http.client.HTTPConnection(*server.endpoint, timeout=20)) as connection:
        connection.request("POST", path, body)
        response = connection.getresponse()
        return response.status, response.read()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def echo_threads():
    return sum(thread.name == "echo" for thread in threading.enumerate())


def test_many_connections_are_kept_alive(serve, send):
    server = serve()
    sockets = [send(server, b"") for _ in range(40)]
    for _ in range(2):
        for sock in sockets:
            sock.sendall(POST + b"Content-Length: 2\r\n\r\nhi")
            assert answer(sock).read() == b"hi"


def test_chunks_with_extensions_and_trailers_leave_the_connection_usable(serve, send):
    sock = send(serve(), CHUNKED + b"2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n")
    assert answer(sock).read() == b"hello"
    sock.sendall(POST + b"Content-Length: 2\r\n\r\nhi")
    assert answer(sock).read() == b"hi"


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (CHUNKED + b"5\r\nhello\r\n", 400),
        (CHUNKED + b"2\r\nhello\r\n0\r\n\r\n", 400),
        (CHUNKED + b"-5\r\n\r\n", 400),
        (CHUNKED + b"FFFFFFFFFF\r\n" + bytes(3 * MIB), 413),
        (POST + b"Content-Length: 9\r\n\r\nhello", 400),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Big: " + b"x" * 70_000 + b"\r\n\r\n", 413),
        (b"POST / HTTP/1.1\r\n folded\r\n\r\n", 400),
        (b"GET //[ HTTP/1.1\r\n\r\n", 400),
    ],
    ids=range(9),
)
def test_a_malformed_request_gets_an_answer(serve, send, data, status):
    sock = send(serve(), data)
    sock.shutdown(socket.SHUT_WR)
    assert answer(sock).status == status


def test_a_client_that_sends_all_of_a_refused_body_still_gets_the_answer(serve):
    status, message = ask(serve(), bytes(30 * MIB))
    assert status == 413 and b"max_request_bytes" in message


def test_threads_grow_for_open_streams_and_shrink_again(serve, send, app):
    server = serve()
    sockets = [send(server, b"GET /stream HTTP/1.1\r\nConnection: close\r\n\r\n") for _ in range(150)]
    streams = [answer(sock) for sock in sockets]
    assert {stream.read(5) for stream in streams} == {b"first"}
    assert ask(server) == (200, b"hello")
    app.go_on.set()
    assert {stream.read() for stream in streams} == {b"last"}
    for sock in sockets:
        sock.close()
    assert eventually(lambda: echo_threads() == 1)


STALLS = {
    "silent": b"",
    "headers": POST,
    "body": POST + b"Content-Length: 100\r\n\r\nx",
    "not reading": b"GET /endless HTTP/1.1\r\n\r\n",
}


@pytest.mark.parametrize("stall", STALLS)
def test_stalled_clients_give_way_when_the_server_is_full(serve, send, stall):
    server = serve(max_connections=4, timeout=600)
    for _ in range(7):
        send(server, STALLS[stall])
    assert ask(server) == (200, b"hello")


@pytest.mark.parametrize("stall", STALLS)
def test_a_stalled_client_is_dropped_after_the_timeout(serve, send, stall):
    server = serve(timeout=0.2)
    send(server, STALLS[stall])
    assert eventually(lambda: echo_threads() == 2) and eventually(lambda: echo_threads() == 1)


def test_a_trickle_does_not_keep_a_request_open(serve, send):
    sock = send(serve(timeout=0.3), POST + b"Slow: ")
    with pytest.raises(ConnectionError):
        for _ in range(400):
            sock.sendall(b"x")
            time.sleep(0.05)


def test_a_stalled_upload_does_not_keep_the_room(serve, send, app):
    server = serve()
    stalled = send(server, POST + b"Content-Length: %d\r\n\r\n" % (MIB + 1) + bytes(MIB))
    assert eventually(lambda: app.admission.held_bytes == MIB)
    assert ask(server) == (200, b"hello")
    stalled.sendall(b"x")
    assert answer(stalled).status == 503


def test_tls_serves_others_while_handshakes_stall(serve, send, tmp_path):
    authority = trustme.CA()
    server = serve(tls=certificate(authority, tmp_path), max_connections=4)
    for data in [b"", b"\x16\x03\x01", POST] * 3:
        send(server, data)
    context = ssl.create_default_context()
    authority.configure_trust(context)
    with closing(http.client.HTTPSConnection(*server.endpoint, context=context, timeout=20)) as connection:
        for body in (b"", bytes(MIB)):
            connection.request("POST", "/", body)
            assert connection.getresponse().read() == (body or b"https")


def test_a_bad_certificate_stops_the_start(serve, tmp_path):
    (tmp_path / "cert").write_text("not PEM")
    with pytest.raises(ConfigError, match="not a PEM certificate"):
        serve(tls=Tls(str(tmp_path / "cert"), str(tmp_path / "cert")))
    with pytest.raises(ConfigError, match="No such file"):
        serve(tls=Tls(str(tmp_path / "absent"), str(tmp_path / "cert")))


def test_a_crash_is_logged_without_its_message(serve, caplog):
    status, body = ask(serve(), path="/crash")
    assert status == 500 and "ValueError" in caplog.text
    assert "private" not in caplog.text + body.decode()


def test_a_taken_port_is_explained_and_a_left_one_is_free_at_once(serve, send):
    first = serve()
    with pytest.raises(ConfigError, match=rf"Port {first.endpoint.port} \(echo\) is taken.*--port"):
        serve(first.endpoint.port)
    assert answer(send(first, POST + b"\r\n")).status == 200
    first.close()
    assert ask(serve(first.endpoint.port)) == (200, b"hello")


def test_closing_lets_a_request_finish_and_drops_idle_connections(serve, send, app):
    server = serve()
    idle = send(server, POST + b"\r\n")
    answer(idle).read()
    busy = send(server, b"GET /stream HTTP/1.1\r\n\r\n")
    assert app.entered.wait(20)
    with ThreadPoolExecutor() as pool:
        pool.submit(server.close)
        assert idle.recv(1) == b""
        app.go_on.set()
        assert answer(busy).read() == b"firstlast"


def test_closing_does_not_wait_for_a_request_that_hangs(serve, send, app):
    server = serve()
    busy = send(server, b"GET /stream HTTP/1.1\r\n\r\n")
    assert app.entered.wait(20)
    server.close()
    with pytest.raises(http.client.IncompleteRead):
        answer(busy).read()
