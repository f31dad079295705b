"""Starts Spanreel and its peers as their users would, each on a new folder and on loopback."""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
import psutil
import yaml

SPANREEL = str(Path(sys.executable).with_name("spanreel"))
PEERS = {"mlflow": ["mlflow==3.19.0"], "phoenix": ["arize-phoenix==23.7.0"]}


@dataclass
class Server:
    process: psutil.Process
    folder: Path
    port: int
    start_seconds: float
    grpc_port: int = 0
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def memory_mb(self) -> float:
        return sum(p.memory_info().rss for p in [self.process, *self.process.children(recursive=True)]) / 1e6

    def peak_memory_mb(self) -> float:
        """Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def stop(self) -> None:
        with suppress(psutil.NoSuchProcess):
            family = [self.process, *self.process.children(recursive=True)]
            self.process.terminate()
            for survivor in psutil.wait_procs(family, 20)[1]:
                survivor.kill()

    def disk_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def sqlite_spans(self) -> int:
        [path] = self.folder.glob("*.db")
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=60)) as database:
            return database.execute("SELECT count(*) FROM spans").fetchone()[0]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def scratch(folder: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="spanreel-benchmark-") as made:
        yield folder or Path(made)


@contextmanager
def _started(line: list[object], folder: Path, port: int, health: str, **env: str) -> Iterator[Server]:
    with httpx2.Client(trust_env=False) as client:
        quiet = subprocess.DEVNULL
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, line)),
            cwd=folder,
            env=os.environ | env,
            stdout=quiet,
            stderr=quiet if env else None,
        )
        server = Server(psutil.Process(process.pid), folder, port, 0)
        try:
            while process.poll() is None and time.perf_counter() - began < 120:
                with suppress(httpx2.TransportError):
                    if client.get(f"{server.url}{health}").status_code == 200:
                        server.start_seconds = time.perf_counter() - began
                        break
                time.sleep(0.01)
            else:
                raise RuntimeError(f"{line[0]} did not start.")
            yield server
        finally:
            server.stop()


@contextmanager
def spanreel(folder: Path | None = None, config: dict | None = None) -> Iterator[Server]:
    """With no config: redaction, tagging and cost are on, and every answer is durable."""
    port, grpc_port = free_port(), free_port()
    with scratch(folder) as folder:
        line = [SPANREEL, "serve", "--data-dir", folder, "--port", port]
        line += ["--otlp-grpc-port", grpc_port, "--otlp-http-port", 0]
        if config:
            (folder / "config.yml").write_text(yaml.safe_dump(config))
            line += ["--config", folder / "config.yml"]
        with _started(line, folder, port, "/healthz") as server:
            server.grpc_port = grpc_port
            yield server


def _peer_command(name: str) -> Path:
    """Each peer gets an environment of its own beside the project's, the first time it is needed."""
    environment = Path(__file__).parents[1] / f".venv-{name}"
    if not (environment / "bin" / name).exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", *PEERS[name]], check=True)
    return environment / "bin" / name


@contextmanager
def mlflow() -> Iterator[Server]:
    port = free_port()
    with scratch() as folder:
        line = [_peer_command("mlflow"), "server", "--port", port, "--workers", 2]
        line += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
        offline = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
        with _started(line, folder, port, "/health", **offline) as server:
            server.headers = {"x-mlflow-experiment-id": "0"}
            yield server


@contextmanager
def phoenix() -> Iterator[Server]:
    port = free_port()
    with scratch() as folder:
        settings = {
            "PHOENIX_WORKING_DIR": str(folder),
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(free_port()),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        }
        with _started([_peer_command("phoenix"), "serve"], folder, port, "/healthz", **settings) as server:
            yield server
