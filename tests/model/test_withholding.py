"""What is left of records and runs once their content is withheld."""

import copy
import json
import re

import msgspec
import pytest

from spanreel.model.batch import (
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Pin,
    Resource,
    Scope,
    Span,
)
from spanreel.model.conventions.content import contents
from spanreel.model.conventions.plan import plan_for
from spanreel.model.conventions.reader import FactReader
from spanreel.model.facts import Facts, Prompt, Reply, Usage
from spanreel.model.run import Run
from spanreel.model.settings import ConventionSettings
from spanreel.model.withholding import is_safe_attribute, withhold, withhold_run
from tests.model.captured import CAPTURES, captured

WORDS = "my private words"
reader = FactReader(ConventionSettings())
every_capture = pytest.mark.parametrize("folder", CAPTURES, ids=lambda folder: folder.name)


def as_json(value):
    return msgspec.json.encode(value).decode()


@every_capture
def test_no_words_arguments_or_results_survive(folder):
    batch, truth = captured(folder)
    reader.read(batch)
    said = [run[name] or "" for run in truth["runs"] for name in ("user_text", "response_text")]
    said += [span.status_message for span in batch.spans]
    for span in batch.spans:
        if span.facts.role == "tool":
            plan = plan_for(span.scope.name, span.attributes)
            said += [
                as_json(c[0])
                for k in ("tool_arguments", "tool_result")
                for c in contents(k, plan, span.attributes)
            ]
    # Phrases and codes such as "N-640" read the same at every level of escaping.
    phrases = {phrase for text in said for phrase in re.findall(r"[a-z]+ [a-z]+ ?[a-z]*|\b[A-Z]-\d+", text)}
    before = as_json(batch)
    assert any(phrase in before for phrase in phrases)
    after = as_json(withhold(batch))
    assert [phrase for phrase in phrases if phrase in after] == []
    assert as_json(batch) == before


@every_capture
def test_the_stripped_spans_still_give_the_same_facts(folder):
    def numbers(batch):
        names = (
            "role",
            "model",
            "request_model",
            "response_id",
            "usage",
            "session_key",
            "person_id",
            "tool_name",
        )
        return [[getattr(record.facts, name) for name in names] for record in batch]

    batch, _ = captured(folder)
    reader.read(batch)
    stripped = withhold(batch)
    assert numbers(stripped) == numbers(batch)
    assert withhold(stripped) == stripped
    reader.read(stripped)
    assert numbers(stripped) == numbers(batch)


def test_every_place_for_content_is_emptied():
    attributes = {
        "anything": WORDS,
        WORDS: 1,
        "gen_ai.usage.input_tokens": WORDS,
        "gen_ai.request.stop_sequences": [WORDS],
        "gen_ai.request.model": {"text": WORDS},
        "error.type": WORDS * 20,
        "metadata": json.dumps({"user_id": "ann", "note": WORDS}),
        "mlflow.chat.tokenUsage": json.dumps({"input_tokens": 3, "note": WORDS, WORDS: 1}),
    }
    facts = Facts(person_id="ann", usage=Usage(3), cost_picos=7, prompt=Prompt(WORDS), reply=Reply([WORDS]))
    event = Event(WORDS, 1, attributes, id="e", body=WORDS)
    shared = {"resource": Resource(attributes), "scope": Scope("lib", attributes=attributes), "facts": facts}
    details = {"status_message": WORDS, "trace_state": WORDS, "links": [Link("r", "s", attributes, WORDS)]}
    batch = Batch(
        [Span("p", "r", "s", None, "chat", 1, 2, "error", attributes, events=[event], **details, **shared)],
        [LooseEvent("p", "r", "s", event, **shared)],
        [Artifact("p", "r", "a", WORDS, size=4, attributes=attributes)],
        [Declaration("p", "r", "d", input_tokens=3, attributes=attributes, facts=facts)],
        [Annotation("p", "r", "n", 1, label="good", score=1, note=WORDS)],
        [Pin("p", "r", True)],
    )
    before = copy.deepcopy(batch)
    stripped = withhold(batch)
    assert batch == before and len(stripped) == len(batch)
    assert "private" not in as_json(stripped)
    [span] = stripped.spans
    assert span.attributes == {
        "metadata": '{"user_id":"ann"}',
        "mlflow.chat.tokenUsage": '{"input_tokens":3}',
        "spanreel.content_withheld": True,
    }
    assert span.facts == Facts(person_id="ann", usage=Usage(3), cost_picos=7, content_withheld=True)
    assert (span.status, stripped.annotations[0].label, stripped.pins) == ("error", "good", batch.pins)


def test_a_run_keeps_its_numbers_and_loses_its_words():
    safe = {"id": "r", "project_id": "p", "failure_tag": "loop", "person_id": "ann", "cost_picos": 7}
    run = Run(**safe, user_text=WORDS, response_text=WORDS, history=[WORDS], attributes={"goal": WORDS})
    assert withhold_run(run) == Run(**safe, content_withheld=True)


def test_filters_are_safe_only_on_keys_that_never_hold_content():
    keys = [
        "service.name",
        "gen_ai.usage.input_tokens",
        "gen_ai.request.stop_sequences",
        "metadata",
        "input.value",
    ]
    assert list(map(is_safe_attribute, keys)) == [True, True, False, False, False]
