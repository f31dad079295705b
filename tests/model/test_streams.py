"""A secret, or reasoning, that a stream has cut into chunks."""

import json
import random
from itertools import pairwise

import pytest

from spanreel.model.batch import Batch
from spanreel.model.conventions.reasoning import DROPPED, drop_reasoning
from spanreel.model.redactor import Redactor
from tests.model.traces import event, span

KEY = "ghp" + "_" + "aB3d" * 9
redactor = Redactor()


def openai(text, index=0):
    return json.dumps({"id": "chatcmpl-1", "choices": [{"index": index, "delta": {"content": text}}]})


FORMS = {
    "openai": ("mlflow.chunk.value", openai, lambda v: json.loads(v)["choices"][0]["delta"]["content"]),
    "tool arguments": (
        "mlflow.chunk.value",
        lambda text: json.dumps({"index": 1, "delta": {"type": "input_json_delta", "partial_json": text}}),
        lambda value: json.loads(value)["delta"]["partial_json"],
    ),
    "quoted": ("mlflow.chunk.value", json.dumps, json.loads),
    "plain": ("gen_ai.chunk", str, str),
}


def streamed(text, form, seed):
    key, write, read = FORMS[form]
    cuts = sorted(random.Random(seed).sample(range(1, len(text)), 2 + seed))
    pieces = [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
    record = span("s", events=[event(f"chunk.{n}", {key: write(piece)}) for n, piece in enumerate(pieces)])
    return record, lambda: [read(each.attributes[key]) for each in record.events]


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_goes_wherever_the_chunks_cut_it(form):
    for seed in range(40):
        record, pieces = streamed(f"Here is the key, as you asked: {KEY} Keep it safe, Zoë.", form, seed)
        assert redactor.batch(Batch([record])) == {"github_token": 1}
        assert (
            "".join(pieces()) == "Here is the key, as you asked: [REDACTED:github_token] Keep it safe, Zoë."
        )
        assert not redactor.batch(Batch([record]))


def test_chunks_away_from_the_secret_stay_as_they_were_sent():
    sent = [openai(text) for text in ("Use ", KEY[:9], KEY[9:], " today")]
    record = span("s", events=[event("chunk", {"value": value}) for value in sent])
    redactor.batch(Batch([record]))
    first, marked, emptied, last = (each.attributes["value"] for each in record.events)
    assert (first, last) == (sent[0], sent[3])
    assert list(map(json.loads, (marked, emptied))) == [
        json.loads(openai(t)) for t in ("[REDACTED:github_token]", "")
    ]


def test_choices_that_stream_side_by_side_are_read_apart():
    chunks = [openai(KEY[:9]), openai("Hello, ", 1), openai(KEY[9:]), openai("you", 1)]
    record = span("s", events=[event("chunk", {"value": value}) for value in chunks])
    redactor.batch(Batch([record]))
    said = [FORMS["openai"][2](each.attributes["value"]) for each in record.events]
    assert said == ["[REDACTED:github_token]", "Hello, ", "", "you"]


def test_messages_are_not_joined():
    events = [event("gen_ai.user.message", {"content": text}) for text in ("password=", "Hello")]
    assert not redactor.batch(Batch([span("s", events=events)]))


@pytest.mark.parametrize("form", FORMS)
def test_inline_reasoning_goes_from_its_chunks(form):
    for seed in range(20):
        record, pieces = streamed("<think>The customer sounds angry.</think>\n\nSorry!", form, seed)
        drop_reasoning(record)
        assert "".join(pieces()) == f"<think>{DROPPED}</think>\n\nSorry!"
