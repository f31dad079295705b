"""Real servers for tests, in this process or in their own."""

import re
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache

import httpx2
from click.testing import CliRunner

from spanreel.cli.data_folder import DataFolder
from spanreel.cli.main import spanreel
from spanreel.cli.serve import with_ports
from spanreel.cli.wiring import Assembly
from spanreel.collector.access import digest
from spanreel.collector.config import Config
from spanreel.collector.yaml_file import convert

COMMAND = [sys.executable, "-m", "spanreel.cli"]
FREE_PORTS = ["--port", "0", "--otlp-grpc-port", "0", "--otlp-http-port", "0"]

_tls_context = cache(ssl.create_default_context)


def key_entry(key, *scopes, projects=None):
    """An entry of `auth.keys`."""
    return {"name": key, "sha256": digest(key), "scopes": list(scopes), "projects": projects}


def run_cli(*arguments, **options):
    """Runs a command in this process. An unexpected exception fails the test."""
    return CliRunner().invoke(spanreel, list(map(str, arguments)), catch_exceptions=False, **options)


class Running:
    def __init__(self, urls, data_dir, stack):
        self.urls, self.data_dir, self._stack = urls, data_dir, stack
        self.url = urls["Viewer"]
        self.otlp_http = urls.get("OTLP/HTTP")
        self.otlp_grpc = urls.get("OTLP/gRPC")
        self.http = self.client()

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        client = httpx2.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=_tls_context()
        )
        return self._stack.enter_context(client)

    def stop(self):
        self._stack.close()

    def get(self, path, **params):
        """The JSON of a successful GET under /api/v1."""
        return _json(self.http.get(f"/api/v1{path}", params=params))

    def post(self, path, body=None, **params):
        return _json(self.http.post(f"/api/v1{path}", json=body, params=params))

    def send_otlp(self, body, signal="traces", headers=None):
        """Posts OTLP, as JSON if the body looks like it."""
        kind = "json" if body.startswith(b"{") else "x-protobuf"
        headers = {"Content-Type": f"application/{kind}", **(headers or {})}
        response = self.http.post(f"{self.otlp_http}/v1/{signal}", content=body, headers=headers)
        assert response.status_code == 200, response.text
        return response

    def send_capture(self, folder, headers=None):
        for path in sorted(folder.iterdir()):
            if path.name != "truth.json":
                self.send_otlp(
                    path.read_bytes(), "logs" if path.name.startswith("logs") else "traces", headers
                )

    def cli(self, *arguments, **options):
        return run_cli(*arguments, "--url", self.url, **options)


def _json(response):
    assert response.status_code == 200, response.text
    return response.json()


@contextmanager
def running(data_dir, config=None):
    """A server in this process. It also has `backend`."""
    config = with_ports(convert(config or {}, Config), 0, 0, 0)
    with ExitStack() as stack:
        server = stack.enter_context(Assembly(config, DataFolder(data_dir)).serving())
        handle = Running(server.urls, data_dir, stack)
        handle.backend = server.backend
        yield handle


@contextmanager
def spawned(data_dir, *arguments, command="serve", **options):
    """A server in its own process. It also has `process`, and `banner`: what it printed at its start."""
    line = [*COMMAND, command, "--data-dir", data_dir, *FREE_PORTS, *arguments]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE, text=True, **options))
        stack.callback(process.kill)
        banner = ""
        while "OTEL_EXPORTER_OTLP_ENDPOINT" not in banner:
            printed = process.stdout.readline()
            assert printed, f"The server ended with {process.wait()} after printing: {banner}"
            banner += printed
        handle = Running(dict(re.findall(r"^  (\S.*?) +(https?://\S+)$", banner, re.M)), data_dir, stack)
        handle.process, handle.banner = process, banner
        yield handle
