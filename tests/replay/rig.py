"""A project of its own for each test, on a server that many tests share."""

import itertools
import json
import secrets
import time

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from spanreel.sdk import ReplayClient
from tests.replay.targets import echo, scripted_agent
from tests.servers import running

SESSION, PERSON = "chat-5f2a", "person-91c7"
WORDS = ["Is the ferry running?", "Two tickets, s'il vous plaît ⛴\nfor noon  ", "Thanks"]
SECRET = "sk-" + "proj-" + "Zq8" * 16

_numbers = itertools.count()


class Project:
    def __init__(self, server, id=None):
        self.server, self.id = server, id or f"p{next(_numbers)}"

    def policy(self, **decisions):
        self.server.http.put(f"/api/v1/projects/{self.id}/content-policy", json=decisions).raise_for_status()
        return self

    def record(self, words=WORDS, session=SESSION, person=PERSON, answer=echo, first=1):
        """Records a session with the SDK."""
        client = ReplayClient(self.server.url)
        for number, text in enumerate(words, first):
            ids = {"project_id": self.id, "session_key": session, "person_id": person}
            with client.turn(**ids, number=number, user_text=text) as turn:
                turn.respond(answer(text))
        return self

    def load(self, sessions):
        """Like `record`, for each key's words, but in one OTLP request, which takes far less time."""
        times = itertools.count(time.time_ns() - 10**9, 1000)
        spans = [
            {
                "traceId": secrets.token_hex(16),
                "spanId": secrets.token_hex(8),
                "name": "turn",
                "startTimeUnixNano": next(times),
                "endTimeUnixNano": next(times),
                "attributes": [
                    {"key": name, "value": {"stringValue": value}}
                    for name, value in {
                        "session.id": key,
                        "user.id": PERSON,
                        "spanreel.turn.user_text": text,
                        "spanreel.turn.response": echo(text),
                    }.items()
                ],
            }
            for key, words in sessions.items()
            for text in words
        ]
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
        self.server.send_otlp(body, headers={"x-spanreel-project": self.id})
        return self

    def register(self, url, **fields):
        agent = {"project_id": self.id, "name": "candidate", "url": url, "outbound_enabled": True}
        self.agent = self.server.post("/assets", agent | fields)
        self.path = f"/api/v1/assets/{self.agent['id']}"
        return self

    def change(self, **fields):
        return self.server.http.patch(self.path, json=fields).raise_for_status().json()

    def body(self, session=SESSION):
        return {
            "scope": {"project_id": self.id},
            "session_key": session,
            "confirm_real_person_content_export": True,
        }

    def replay(self, session=SESSION, headers=None, **fields):
        answer = self.server.http.post(
            f"{self.path}/session-replays", json=self.body(session) | fields, headers=headers
        )
        assert answer.status_code == 200, answer.text
        return answer.json()

    def start(self):
        """Gives the id of a replay that is still running."""
        answer = self.server.http.post(
            f"{self.path}/session-replays", json=self.body(), headers={"Prefer": "wait=0"}
        )
        assert answer.status_code == 202, answer.text
        return answer.json()["id"]

    def result(self, id, wait=60):
        answer = self.server.http.get(
            f"/api/v1/agent-session-replays/{id}", headers={"Prefer": f"wait={wait}"}
        )
        return answer.raise_for_status().json()

    def replays(self, **params):
        return self.server.get("/agent-session-replays", project_id=self.id, **params)

    def drive(self, message="Hello"):
        body = {"scope": {"project_id": self.id}, "message": message}
        return self.server.http.post(f"{self.path}/drive", json=body).raise_for_status().json()

    def attempts(self):
        """Oldest first."""
        return self.server.http.get(f"{self.path}/drive-attempts").raise_for_status().json()[::-1]

    def cli(self, *arguments, **options):
        return self.server.cli(*arguments, "--project", self.id, **options)


def record_run(server, project_id, text, tools, tokens, *, headers=None, key=None):
    """A turn as an instrumented agent records it, always under the same session key."""
    provider = TracerProvider(resource=Resource({"project.id": project_id}))
    authorization = {"Authorization": f"Bearer {key}"} if key else None
    provider.add_span_processor(
        SimpleSpanProcessor(OTLPSpanExporter(f"{server.otlp_http}/v1/traces", headers=authorization))
    )
    tracer, parent = provider.get_tracer("agent"), TraceContextTextMapPropagator().extract(headers or {})
    root = {
        "session.id": SESSION,
        "user.id": PERSON,
        "spanreel.turn.user_text": text,
        "spanreel.turn.response": echo(text),
    }
    with tracer.start_as_current_span("turn", parent, attributes=root):
        for name, arguments in tools.items():
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
            tracer.start_span(name, attributes=tool | {"gen_ai.tool.call.arguments": arguments}).end()
        call = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": tokens,
        }
        tracer.start_span("chat", attributes=call).end()
    provider.shutdown()


def ending(result):
    return result["status"], result["stop_code"]


def counters(result):
    """Attempted, sent and compared."""
    return result["turns_attempted"], result["turns_sent"], result["turns_compared"]


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.fixture
def project(shared_server):
    """Empty, and allowed to export."""
    return Project(shared_server).policy(export=True)


@pytest.fixture
def target():
    with scripted_agent() as agent:
        yield agent


@pytest.fixture
def ready(project, target):
    """With a recorded session, and `target` registered."""
    return project.load({SESSION: WORDS}).register(target.url)
