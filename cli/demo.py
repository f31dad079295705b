"""`spanreel demo`."""

import os
import random
import shlex
import time
from contextlib import ExitStack
from pathlib import Path

import click
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Tracer
from platformdirs import user_data_path

from spanreel.cli import demo_script
from spanreel.cli.connection import Api, Target, segment
from spanreel.cli.data_folder import DataFolder
from spanreel.cli.demo_a2a import a2a_agent
from spanreel.cli.demo_agent import Conversation
from spanreel.cli.serve import announce, listener_options, until_stopped, with_ports
from spanreel.collector.config import Config, ReplaySettings
from spanreel.collector.endpoint import Endpoint
from spanreel.collector.http_server import HttpServer
lazy from spanreel.cli.wiring import Assembly

PROJECT = "demo"
SESSION = "pannier-order"
AGENTS = {"support-unchanged": False, "support-regressed": True}
"""Whether each has the regression."""

_CONFIG = Config(replay=ReplaySettings(replays_per_hour=600, drives_per_minute=600))
_MINUTE_NS = 60 * 10**9


@click.command()
@click.option(
    "--data-dir", type=click.Path(path_type=Path), help="By default a folder apart from your own data."
)
@listener_options
def command(data_dir: Path | None, host: str | None, **ports: int | None) -> None:
    """Serve, with example agents that record runs and can be replayed against. No model key is needed."""
    folder = DataFolder(data_dir or user_data_path("spanreel-demo", appauthor=False))
    key = os.environ.get("SPANREEL_ADMIN_KEY", "").strip()
    # The user's own tracing settings are meant for their agents and their backend.
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    with until_stopped() as stopped, ExitStack() as stack:
        server = stack.enter_context(Assembly(with_ports(_CONFIG, **ports), folder, host).serving())
        os.environ["no_proxy"] = "*"
        provider = TracerProvider(
            ALWAYS_ON, Resource({"service.name": "bike-shop", "project.id": PROJECT}), False
        )
        headers = {"Authorization": f"Bearer {key}"} if key else None
        exporter = OTLPSpanExporter(f"{server.urls['OTLP/HTTP']}/v1/traces", headers=headers)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        stack.callback(provider.shutdown)
        tracer = provider.get_tracer("spanreel.demo")
        with Target(url=server.url, api_key=key, project=PROJECT).connect() as api:
            if not api.get("/runs", limit=1, since="12h"):
                _record_a_day(tracer, with_session=not api.get("/runs", limit=1, session_key=SESSION))
                provider.force_flush()
                api.send("PUT", f"/projects/{PROJECT}/content-policy", {"export": True})
            for name, regressed in AGENTS.items():
                app = a2a_agent(name, tracer, provider.force_flush, regressed=regressed)
                agent = HttpServer(
                    app, Endpoint("127.0.0.1", 0), purpose=name, setting="", tls=None, limits=_CONFIG.limits
                )
                agent.start()
                stack.callback(agent.close)
                _register(api, name, agent.endpoint.url())
        announce(server.urls, folder)
        click.echo(
            f"\nOpen {server.url} to see the demo's runs. To use commands on them, in another terminal:\n"
            f"  export SPANREEL_DATA_DIR={shlex.quote(str(folder.path))}\n"
            "  spanreel runs list\n"
            f"  spanreel replay session {SESSION} --agent support-regressed "
            "--confirm-real-person-content-export"
        )
        stopped()


def _record_a_day(tracer: Tracer, *, with_session: bool) -> None:
    pick, now_ns = random.Random(0), time.time_ns()
    scenes = [*demo_script.GOOD * 8, *demo_script.FAILING]
    pick.shuffle(scenes)
    scenes += [*demo_script.GOOD, *demo_script.FAILING]
    for number, scene in enumerate(scenes):
        start_ns = now_ns - int((len(scenes) - number) ** 1.75 * _MINUTE_NS)
        session, person = f"chat-{start_ns // _MINUTE_NS:x}", f"customer-{pick.randint(1, 9)}"
        Conversation(tracer, start_ns, session, person, _model_for(scene)).turn(scene)
    if with_session:
        conversation = Conversation(tracer, now_ns - 5 * _MINUTE_NS, SESSION, "customer-7")
        for scene in demo_script.CONVERSATION:
            conversation.turn(scene)
            conversation.clock_ns += _MINUTE_NS // 3


def _model_for(scene: demo_script.Scene) -> str:
    """A task keeps its model, so that a comparison of two of its runs shows what went wrong."""
    return "claude-sonnet-4-5" if scene.task in ("refund", "stock") else "gpt-5-mini"


def _register(api: Api, name: str, url: str) -> None:
    """The agent has a new port at each start."""
    known = [asset["id"] for asset in api.get("/assets") if asset["name"] == name]
    if known:
        api.send("PATCH", f"/assets/{segment(known[0])}", {"url": url})
    else:
        asset = {"project_id": PROJECT, "name": name, "driver": "a2a", "url": url, "outbound_enabled": True}
        api.send("POST", "/assets", asset)
