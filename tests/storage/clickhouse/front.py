"""As much of ClickHouse's HTTP interface as its client uses, over the in-process engine, on loopback."""

import base64
import re
import socket
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

import chdb
from clickhouse_connect.driver._backend.chdb_backend import CHDB_TRANSPORT_SETTINGS

from tests.storage.engines import in_process

USER, PASSWORD = "writer", "p@ss/" + "w0rd#-4711"
_INSERT = re.compile(rb"(INSERT INTO [^\n]*?) (FORMAT \w+)\n")
_REFUSED = "Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)"


class Front(ThreadingHTTPServer):
    down = False
    """While it is set, every request has its connection cut."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.connections = set()

    def url(self, database, password=PASSWORD):
        return f"http://{USER}:{quote(password, safe='')}@127.0.0.1:{self.server_port}/{database}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        self.settings = {}
        with closing(chdb.connect(str(in_process().folder.resolve()))) as self.engine, suppress(OSError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.down:
            self.close_connection = True
            return
        code = None
        try:
            if base64.b64decode(self.headers["Authorization"].split()[1]).decode() != f"{USER}:{PASSWORD}":
                raise RuntimeError(_REFUSED)
            answer = self._run(dict(parse_qsl(urlsplit(self.path).query)), body)
        except RuntimeError as error:
            answer, code = str(error).encode(), re.search(r"Code: (\d+)", str(error))[1]
        self.send_response(500 if code else 200)
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def _run(self, parameters, body):
        if "query" in parameters:
            body = parameters.pop("query").encode() + b"\n" + body
        for name, value in parameters.items() - self.settings.items():
            if name not in CHDB_TRANSPORT_SETTINGS:
                self.engine.query(f"SET {name} = '{value}'")
                self.settings[name] = value
        if insert := _INSERT.match(body):
            with tempfile.NamedTemporaryFile(buffering=0) as rows:
                rows.write(body[insert.end() :])
                self.engine.query(f"{insert[1].decode()} FROM INFILE '{rows.name}' {insert[2].decode()}")
            return b""
        return self.engine.query(body.decode(), "TabSeparated").bytes()

    def log_message(self, *arguments):
        pass


@contextmanager
def front():
    with Front() as server:
        server.daemon_threads = False  # So that closing waits until each has let go of the engine.
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.shutdown()
            for connection in server.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


def config(url):
    pipeline = {
        "receivers": ["otlp", "trace_v1"],
        "processors": ["redaction", "tagging", "cost"],
        "exporters": ["clickhouse"],
    }
    return {"exporters": {"clickhouse": {"url": url}}, "service": {"pipelines": {"traces": pipeline}}}
