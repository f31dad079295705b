import dataclasses
import datetime
import decimal
import enum
from pathlib import PurePosixPath
from types import MappingProxyType
from unittest.mock import MagicMock

import pydantic
import pytest


class Hostile:
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Login:
    user: str
    hidden: str = dataclasses.field(repr=False)


class Answer(pydantic.BaseModel):
    on: datetime.date


def recorded(client, collector, **attributes):
    with client.trace(**attributes) as trace, trace.span("step", **attributes) as span:
        span.event("note", **attributes)
    [document], span = collector.documents(), collector.spans()["step"]
    assert document["attributes"] == span.events[0].attributes == span.attributes
    return span.attributes


def test_any_value_becomes_strict_json(client, collector):
    loop = []
    loop.append(loop)
    cases = [
        (float("nan"), {"$double": "NaN"}),
        (b"\xff", {"$bytes": "/w=="}),
        ("half \ud83d", "half \ufffd"),
        (2**63 - 1, 2**63 - 1),
        (2**64, str(2**64)),
        (10**5000, "[unreadable int]"),
        ((1, {2}), [1, [2]]),
        (MappingProxyType({1: None, ("a",): True}), {"1": None, "('a',)": True}),
        (decimal.Decimal("0.10"), "0.10"),
        (PurePosixPath("a/b"), "a/b"),
        (Colour.RED, "red"),
        (Login("ada", "not for the record"), {"user": "ada"}),
        (Answer(on="2027-01-01"), {"on": "2027-01-01"}),
        (range(3), "range(0, 3)"),
        (loop, ["[circular reference]"]),
        (Hostile(), "[unreadable Hostile]"),
        ({Hostile(): 1}, {"[unreadable Hostile]": 1}),
    ]
    given = {f"v{index}": value for index, (value, _) in enumerate(cases)}
    assert list(recorded(client, collector, **given).values()) == [expected for _, expected in cases]


def test_a_deep_value_is_cut_off_within_the_servers_limit(client, collector):
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert "[nested too deeply]" in str(recorded(client, collector, deep=deep))


def test_a_value_that_shares_its_parts_does_not_grow_without_bound(client, collector, monkeypatch):
    monkeypatch.setattr("spanreel.sdk._values.MAX_ITEMS", 1000)
    doubled = []
    for _ in range(40):
        doubled = [doubled, doubled]
    with client.trace() as trace:
        trace.span("step", doubled=doubled).end()
    assert "[too many items]" in str(collector.spans()["step"].attributes)


@pytest.mark.parametrize("item", [7, "text", None, [1]])
def test_one_marker_stands_for_all_the_items_past_the_limit(client, collector, monkeypatch, item):
    monkeypatch.setattr("spanreel.sdk._values.MAX_ITEMS", 101)
    with client.trace() as trace:
        trace.span("step", long=[item] * 5000, wide=dict.fromkeys(range(5000), item)).end()
    found = collector.spans()["step"].attributes
    kept = [item] * (50 if item == [1] else 100)
    assert found["long"] == list(found["wide"].values()) == [*kept, "[too many items]"]


def test_values_are_kept_as_they_were_and_left_as_they_are(client, collector):
    messages, chunks = [{"password": "hunter2" + "x9"}], iter("ab")
    with client.trace() as trace, trace.span("step", messages=messages, chunks=chunks):
        messages.append("later")
    assert len(collector.spans()["step"].attributes["messages"]) == 1
    assert (messages[0], list(chunks)) == ({"password": "hunter2" + "x9"}, ["a", "b"])


def test_wrong_types_in_any_place_still_give_a_valid_run(client, collector):
    with client.trace(task_id=7, model=MagicMock(), attributes="text") as trace:
        trace.usage("many", -1, total_cost_micros=2.4)
        trace.artifact(None)
        with trace.span(5, name="attribute", parent_span_id=6) as span:
            span.event(Hostile(), severity=None)
            span.status = Colour.RED
            span.attributes[1] = object
    assert collector.spans()["5"].attributes == {"name": "attribute", "1": "<class 'object'>"}
    [document] = collector.documents()
    assert (document["task_id"], document["total_cost_micros"], "input_tokens" in document) == ("7", 2, False)
