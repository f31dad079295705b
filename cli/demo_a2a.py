"""Serves the demo's agent over A2A 1.0, so that there is something to replay against."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from flask import Flask, request
from opentelemetry.trace import Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spanreel.cli.demo_agent import Conversation
from spanreel.cli.demo_script import scene_for
from spanreel.collector.access import Access
from spanreel.collector.http_body import headers_of
from spanreel.model.errors import Forbidden


def a2a_agent(name: str, tracer: Tracer, flush: Callable[[], object], *, regressed: bool) -> Flask:
    app = Flask(name, root_path=".", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = 2**20
    conversations: dict[str, Conversation] = {}

    @app.before_request
    def local_callers_only() -> tuple[str, int] | None:
        try:
            Access().caller(headers_of(request.environ))
        except Forbidden:
            return "", 403
        return None

    @app.get("/.well-known/agent-card.json")
    def card() -> dict[str, Any]:
        return {
            "name": name,
            "description": "The scripted support agent of Spanreel's demo.",
            "version": "2" if regressed else "1",
            "supportedInterfaces": [
                {"url": request.root_url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            ],
            "capabilities": {},
            "skills": [],
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
        }

    @app.post("/")
    def send_message() -> dict[str, Any]:
        call = request.get_json()
        message = call["params"]["message"]
        context_id = message.get("contextId") or str(uuid.uuid4())
        if context_id not in conversations:
            conversations[context_id] = Conversation(tracer, time.time_ns(), context_id, person=None)
        scene = scene_for("".join(part.get("text", "") for part in message["parts"]), regressed=regressed)
        conversations[context_id].turn(scene, TraceContextTextMapPropagator().extract(request.headers))
        flush()
        reply = {"messageId": str(uuid.uuid4()), "contextId": context_id, "role": "ROLE_AGENT"}
        return {
            "jsonrpc": "2.0",
            "id": call["id"],
            "result": {"message": reply | {"parts": [{"text": scene.answer}]}},
        }

    return app
