"""`spanreel serve`."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from spanreel.cli.data_folder import DataFolder
from spanreel.collector.config import Config, load_config
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.heap import tune_allocator, tune_collector
from spanreel.model.printable import printable
lazy from spanreel.cli.wiring import Assembly  # Arrow picks its allocator as it loads.

_PORT = click.IntRange(0, 65535)
_EXIT_SECONDS = 4.5
_OTLP_DEFAULTS = {"grpc": "127.0.0.1:4317", "http": "127.0.0.1:4318"}


def listener_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in (
        click.option("--otlp-http-port", type=_PORT, help="OTLP over HTTP.  [default: 4318]"),
        click.option("--otlp-grpc-port", type=_PORT, help="OTLP over gRPC.  [default: 4317]"),
        click.option(
            "--port", type=_PORT, help="The viewer and the API. 0 picks a free port.  [default: 8787]"
        ),
        click.option("--host", help="Moves every listener. Any but loopback needs a key."),
    ):
        command = option(command)
    return command


@click.command()
@click.option(
    "--config", "config_file", type=click.Path(path_type=Path), envvar="SPANREEL_CONFIG", help="A YAML file."
)
@click.option(
    "--data-dir", type=click.Path(path_type=Path), envvar="SPANREEL_DATA_DIR", help="The data folder."
)
@listener_options
def command(config_file: Path | None, data_dir: Path | None, host: str | None, **ports: int | None) -> None:
    """Receive traces, and serve the viewer and the API."""
    folder = DataFolder(data_dir)
    with until_stopped() as stopped:
        assembly = Assembly(with_ports(load_config(config_file), **ports), folder, host)
        with assembly.serving() as server:
            folder.remember_config(config_file)
            for note in assembly.collector.notes():
                logging.warning(note)
            announce(server.urls, folder)
            stopped()


def with_ports(
    config: Config,
    port: int | None = None,
    otlp_grpc_port: int | None = None,
    otlp_http_port: int | None = None,
) -> Config:
    """The config with the command line's ports, which apply to the receiver named `otlp`."""

    def moved(endpoint: object, to: int) -> str:
        return str(Endpoint.parse(str(endpoint))._replace(port=to))

    if port is not None:
        config = replace(config, webui=replace(config.webui, endpoint=moved(config.webui.endpoint, port)))
    for name, to in (("grpc", otlp_grpc_port), ("http", otlp_http_port)):
        if to is None:
            continue
        match config.receivers.get("otlp") or {}:
            case dict(otlp) if isinstance(
                protocols := otlp.get("protocols") or dict.fromkeys(_OTLP_DEFAULTS), dict
            ):
                if isinstance(listener := protocols.get(name) or {}, dict):
                    endpoint = moved(listener.get("endpoint", _OTLP_DEFAULTS[name]), to)
                    otlp = otlp | {"protocols": protocols | {name: listener | {"endpoint": endpoint}}}
                    config = replace(config, receivers=config.receivers | {"otlp": otlp})
    return config


def announce(urls: dict[str, str], folder: DataFolder) -> None:
    lines = [f"  {label:<10} {url}" for label, url in urls.items()]
    lines += [f"  {'Data':<10} {folder.path}"]
    if otlp := urls.get("OTLP/HTTP") or urls.get("OTLP/gRPC"):
        lines += ["", "Point an agent here with:", f"  export OTEL_EXPORTER_OTLP_ENDPOINT={otlp}"]
        lines += ["  export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"] * ("OTLP/HTTP" in urls)
    click.echo("\n".join(["Spanreel is recording.", *lines]))


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def until_stopped() -> Iterator[Callable[[], None]]:
    """Makes this process a server. What it gives blocks until SIGTERM or Ctrl-C."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("spanreel").setLevel(logging.INFO)
    os.umask(0o077)
    tune_allocator()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    def wait() -> None:
        tune_collector()
        # A commit or a read takes the interpreter lock many times, and waits this long for it each time.
        sys.setswitchinterval(0.001)
        while not stop.wait(0.1):
            pass
        # All that was acknowledged is on disk, so work that outlasts the drain is safe to abandon.
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    yield wait
