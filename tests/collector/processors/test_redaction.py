"""The redaction processor: people who stay apart, reasoning, the key, and real captures."""

import json
import pickle
import stat
from collections import Counter

import msgspec
import pytest

from spanreel.collector.processors.redaction import RedactionProcessor
from spanreel.collector.yaml_file import convert
from spanreel.model.batch import Annotation, Artifact, Batch, Declaration, Event, LooseEvent, Resource, Span
from spanreel.model.component import Context, Meter
from spanreel.model.conventions.reader import FactReader
from spanreel.model.errors import ConfigError
from spanreel.model.settings import ConventionSettings
from tests.model.captured import CAPTURES, captured
from tests.model.traces import chat, run_of

ANN, BOB = "ann@example.com", "bob@example.com"
KEY = "ghp" + "_" + "aB3d" * 9


class Tally(Meter):
    def __init__(self):
        self.counts = Counter()

    def count(self, name, amount=1, **labels):
        self.counts[name, *labels.values()] += amount


def started(folder, conventions=None, **settings):
    folder.mkdir(exist_ok=True)
    context = Context(data_dir=folder, meter=Tally(), conventions=ConventionSettings(**conventions or {}))
    processor = RedactionProcessor(convert(settings, RedactionProcessor.Config), context)
    processor.start()
    return processor


def stored(processor, *records):
    batch = Batch()
    for record in records:
        batch.add(record)
    FactReader(processor.context.conventions).read(processor.process(batch))
    return list(batch)


def span(attributes=None, **fields):
    return Span("p", "r", "s", None, "work", 1, 2, attributes=attributes or {}, **fields)


PLACES = {
    "attribute": lambda person: span({"user.id": person}),
    "vercel": lambda person: span({"ai.telemetry.metadata.userId": person}),
    "litellm": lambda person: span({"llm.user": person}),
    "nested": lambda person: span({"metadata": json.dumps({"user_id": person, "plan": "free"})}),
    "quoted": lambda person: span({"mlflow.spanType": '"AGENT"', "mlflow.trace.user": json.dumps(person)}),
    "resource": lambda person: span(resource=Resource({"enduser.id": person})),
    "log": lambda person: LooseEvent("p", "r", None, Event("note", 1, {"user.id": person})),
    "configured": lambda person: span({"shop.buyer": person}),
    "configured and nested": lambda person: span({"metadata": json.dumps({"owner": person})}),
}


@pytest.mark.parametrize("place", PLACES)
def test_people_whose_ids_are_addresses_stay_apart_and_findable(tmp_path, place):
    processor = started(tmp_path, {"person_attributes": ("shop.buyer", "metadata.owner")}, email=True)
    people = [ANN, BOB, "Zoë <zoe@example.com>", "user-7"]
    records = stored(processor, *map(PLACES[place], people))
    expected = list(map(processor.stored_identity, people))
    assert [record.facts.person_id for record in records] == expected
    assert len(set(expected)) == 4 and expected[3] == "user-7"
    assert b"example.com" not in msgspec.json.encode(records)
    assert [record.facts.person_id for record in stored(processor, *records)] == expected
    assert list(map(processor.stored_identity, expected)) == expected


def test_an_id_is_hashed_where_it_is_the_id_and_masked_where_it_is_said(tmp_path):
    def attributes(as_id, as_words):
        return {
            "session.id": as_id,
            "input.value": json.dumps({"kwargs": {"session_id": as_id}, "content": as_words}),
            "request": repr({"user": as_id, "content": as_words}),
            "spanreel.turn.user_text": as_words,
        }

    processor = started(tmp_path, email=True)
    redacted, declared = stored(
        processor, span(attributes(ANN, ANN)), Declaration("p", "r", "d", person_id=ANN)
    )
    assert redacted.attributes == attributes(processor.stored_identity(ANN), "[REDACTED:email]")
    assert declared.person_id == processor.stored_identity(ANN)


@pytest.mark.parametrize("attributes", [{"user.id": 123456}, {"metadata": '{"user_id": 123456}'}])
def test_a_numeric_id_is_hashed_like_its_text(tmp_path, attributes):
    processor = started(tmp_path, patterns={"customer": r"^\d{6}$"})
    [record] = stored(processor, span(attributes))
    assert record.facts.person_id == processor.stored_identity("123456") != "123456"


@pytest.mark.parametrize("attributes", [{"session_token": "a1b2"}, {"metadata": '{"session_token": "a1b2"}'}])
def test_sessions_do_not_merge_under_a_configured_name_that_sounds_sensitive(tmp_path, attributes):
    processor = started(tmp_path, {"session_attributes": ("session_token", "metadata.session_token")})
    assert stored(processor, span(attributes))[0].facts.session_key == processor.stored_identity("a1b2")


def test_the_key_is_private_and_lasts_and_can_be_shared(tmp_path):
    def hashed(name, **settings):
        return started(tmp_path / name, **settings).stored_identity(KEY)

    assert hashed("a") == hashed("a") != hashed("b")
    [key_file] = (tmp_path / "a").iterdir()
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert hashed("c", hash_key=key_file.read_text().strip()) == hashed("a")
    assert not list((tmp_path / "c").iterdir())
    key_file.write_text("")
    with pytest.raises(ConfigError, match=r"hash\.key is empty"):
        hashed("a")


def test_a_replica_hashes_alike_even_if_the_key_file_is_gone(tmp_path):
    processor = started(tmp_path)
    (tmp_path / "hash.key").unlink()
    replica = pickle.loads(pickle.dumps(processor.replica()))(processor.context)
    replica.start()
    assert replica.stored_identity(KEY) == processor.stored_identity(KEY)


@pytest.mark.parametrize("keep", [False, True])
def test_reasoning_goes_by_default_and_its_token_count_stays(tmp_path, keep):
    parts = [{"type": "reasoning", "content": "Let me think"}, {"type": "text", "content": "Yes."}]
    attributes = {
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
        "gen_ai.usage.output_tokens": 9,
        "gen_ai.usage.reasoning.output_tokens": 5,
    }
    [record] = stored(started(tmp_path, keep_reasoning=keep), span(attributes))
    assert ("Let me think" in record.attributes["gen_ai.output.messages"]) == keep
    assert (record.facts.usage.reasoning, record.facts.reply.parts) == (5, ["Yes."])


def test_masks_are_counted_by_rule(tmp_path):
    processor = started(tmp_path)
    notes = Artifact("p", "r", "a", KEY), Annotation("p", "r", "n", 1, note=KEY)
    stored(processor, span({"password": "hunter2"}), *notes)
    assert processor.context.meter.counts == {
        ("redactions", "github_token"): 2,
        ("redactions", "sensitive_key"): 1,
    }


@pytest.fixture(scope="module")
def with_every_rule(tmp_path_factory):
    return started(tmp_path_factory.mktemp("data"), email=True, phone=True, keep_reasoning=True)


@pytest.mark.parametrize("folder", CAPTURES, ids=lambda folder: folder.name)
def test_a_capture_without_secrets_is_unchanged(with_every_rule, folder):
    assert with_every_rule.process(captured(folder)[0]) == captured(folder)[0]


def test_a_secret_reaches_neither_the_api_nor_the_disk(serve):
    server = serve({"processors": {"redaction": {"email": True}, "tagging": {}, "cost": {}}})
    for person in (ANN, BOB):
        attributes = {"user.id": person, "session.id": person, "command": f"git push {KEY}"}
        bundle = server.post("/traces", {"spans": [{"name": f"use {KEY}", "attributes": attributes}]})
        assert "[REDACTED:github_token]" in json.dumps(bundle) and KEY not in json.dumps(bundle)
    assert len({run["person_id"] for run in server.get("/runs")}) == 2
    assert len(server.get("/runs", person_id=ANN)) == 1
    written = b"".join(path.read_bytes() for path in server.data_dir.rglob("*") if path.is_file())
    assert b"REDACTED:github_token" in written
    assert KEY.encode() not in written and ANN.encode() not in written


@pytest.mark.parametrize("keep", [False, True])
def test_a_runs_response_is_what_follows_inline_reasoning(tmp_path, keep):
    call = chat("c", None, said=["Hi"], answer="<think>A private thought, at length.</think>\n\nHello")
    [record] = stored(started(tmp_path, keep_reasoning=keep), call)
    assert (b"private" in msgspec.json.encode(record)) == keep
    assert run_of(record).response == ["Hello"]
