"""The limits on replays, and on messages to agents."""

import gzip
import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, repeat

from benchmarks.limits.case import case, takes
from benchmarks.limits.rig import MIB, prose, record, refused, same, serving
from tests.replay.rig import PERSON, SESSION, Project, ending
from tests.replay.targets import direct, result, scripted_agent, text_of


@contextmanager
def _ready(config=None):
    with serving(config) as server, scripted_agent() as agent:
        yield Project(server).policy(export=True).register(agent.url), agent


def _drive(project, message="Hello"):
    return project.drive(message)["outcome"]


@case("Turns in a session")
def turns():
    with _ready() as (project, agent):
        words = [f"Turn {number}" for number in range(5000)]
        project.load({"under": words[:8], "over": words})
        same(ending(project.replay("under"))[0], "COMPLETED")
        with takes():
            same(ending(project.replay("over")), ("STOPPED", "turn_limit"))
        same(agent.heard, words[:8])


@case("Starts in any hour, per project")
def starts():
    with _ready() as (project, agent):
        project.load({SESSION: ["Hello"]})
        same({project.replay()["status"] for _ in range(3)}, {"COMPLETED"})
        with takes(most=4):
            same({ending(project.replay()) for _ in range(100)}, {("REFUSED", "replay_rate_limited")})
        same(len(agent.heard), 3)
        other = Project(project.server).policy(export=True).register(agent.url).load({SESSION: ["Hello"]})
        same(other.replay()["status"], "COMPLETED")


@case("Messages to agents in any minute, per project")
def messages():
    with _ready() as (project, agent), ThreadPoolExecutor(16) as pool:
        with takes(most=8):
            outcomes = list(pool.map(_drive, [project] * 200))
        same((outcomes.count("ok"), outcomes.count("rate_limited"), len(agent.heard)), (10, 190, 10))
        same(_drive(Project(project.server).register(agent.url)), "ok")


@case("One message, polling included", seconds=30, waits=True)
def deadline():
    def drip():
        yield b"HTTP/1.1 200 OK\r\n\r\n"
        while True:
            time.sleep(0.5)
            yield b" "

    def answer(request):
        text = text_of(request) if "message" in request.json["params"] else "working"
        if text == "working":
            task = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
            return result(request, {"task": task} if "message" in request.json["params"] else task)
        agent.release.wait({"slow": 13, "silent": 600}.get(text, 0))
        return drip() if text == "dripping" else direct(request, "Done")

    with _ready() as (project, agent), ThreadPoolExecutor() as pool:
        agent.on_post, texts = answer, ["slow", "silent", "dripping", "working"]
        with takes(15, 16.5):
            same(list(pool.map(_drive, [project] * 4, texts)), ["ok", *["timeout"] * 3])
        same(sorted(agent.heard), sorted(texts))


@case("An agent's answer")
def answer_size():
    with _ready() as (project, agent):
        agent.on_post = lambda request: direct(request, prose(MIB - 300))
        replayed = project.load({SESSION: ["Hello"]}).replay()
        same(replayed["turns"][0]["replay_response"], [prose(MIB - 300)])
        bomb = (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 512 * MIB))
        for answer in (
            chain([b"HTTP/1.1 200 OK\r\n\r\n"], repeat(b" " * MIB)),
            (200, {}, b" " * 256 * MIB),
            bomb,
        ):
            agent.on_post = lambda request, answer=answer: answer
            with takes():
                same(_drive(project), "reply_too_large")


@case("A drive's message")
def message_size():
    with _ready() as (project, agent):
        agent.on_post = lambda request: direct(request, "Done")
        same(_drive(project, "é" * 1_000_000), "ok")
        body = {"scope": {"project_id": project.id}, "message": "a" * 32 * MIB}
        refused(project.server, f"{project.path}/drive", body, "1,000,000")
        same(agent.heard, ["é" * 1_000_000])


@case("An agent's name; URL; credential")
def agent_fields():
    with _ready() as (project, agent):
        most = {"name": "n" * 256, "url": f"{agent.url}/".ljust(2048, "u"), "credential": "c" * 16_384}
        same(_drive(project.register(**most)), "ok")
        same((project.agent["name"], project.agent["url"]), (most["name"], most["url"]))
        same(agent.posts[0].headers["authorization"], f"Bearer {most['credential']}")
        for name, text in most.items():
            far = most | {"project_id": project.id, name: text + "a" * 8 * MIB}
            refused(project.server, "/api/v1/assets", far, str(len(text)))


@case("Earlier messages that the recording check compares, per turn", note="max_turns is 100")
def compared_history():
    def replayable(turns, length, last_history):
        """Only the last turn shows the model a history, which `last_history` makes of the true one."""
        key, words = secrets.token_hex(8), [f"{n} ".ljust(length, "w") for n in range(turns)]
        project.load({key: words[:-1]})
        said = [{"role": "user", "content": text} for text in (*last_history(words[:-1]), words[-1])]
        answer = {"role": "assistant", "content": "Done"}
        attributes = {
            "session.id": key,
            "user.id": PERSON,
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps([each for one in said for each in (one, answer)][:-1]),
            "gen_ai.output.messages": json.dumps([answer]),
        }
        record(project.server, key, {"duration_ms": 1, "attributes": attributes}, project_id=project.id)
        return project.server.get(f"/sessions/{key}/replay-check", project_id=project.id)["replayable"]

    def first_changed(history):
        return [history[0].replace("w", "x"), *history[1:]]

    with _ready({"replay": {"max_turns": 100}}) as (project, _):
        same(replayable(9, 125, list), True)
        same(replayable(9, 125, first_changed), False)
        same(replayable(100, 10, first_changed), True)
        same(replayable(9, 10_000, first_changed), True)
        same(replayable(9, 10, lambda history: ["One more"] * 10_000 + history), False)
