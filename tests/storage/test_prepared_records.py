"""A prepared batch gives its records back, whatever an engine has made of it."""

import pickle
from contextlib import closing

import pytest

from spanreel.model.batch import (
    Annotation,
    Artifact,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Pin,
    Resource,
    Scope,
)
from spanreel.storage.duckdb.store import DuckDBStore
from spanreel.storage.prepared_records import as_loaded, records_of
from tests.storage.records import NOW, batch, call, span


def records(run, size):
    origin = {"resource": Resource({"service.name": run}), "scope": Scope("s", "1")}
    details = {
        "events": [Event("e", NOW, {"n": 2**70})],
        "links": [Link("other", "x")],
        "status_message": "m",
    }
    return [
        span(run, attributes={"text": "é" * size}, **origin, **details),
        *(call(run, f"call{number}", said="x" * size) for number in range(40)),
        LooseEvent("p", run, "root", Event("log", NOW, id="l", body={"a": [1]}), 3, **origin),
        Artifact("p", run, "a", "path", size=3),
        Declaration("p", run, "d", task_id="t", attributes={"k": None}),
        Annotation("p", run, "n", NOW, label="good", note="why"),
        Pin("p", run, True),
    ]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(DuckDBStore(tmp_path_factory.mktemp("store"))) as store:
        yield store


@pytest.mark.parametrize("size", [1, 5000])
def test_the_records_come_back_whole_and_in_their_order(store, size):
    given = batch(
        *(record for pair in zip(records("a", size), records("b", size), strict=True) for record in pair)
    )
    assert records_of(pickle.loads(pickle.dumps(store.prepare(given)))) == given


@pytest.mark.parametrize("size", [1, 5000])
def test_a_new_run_is_known_without_reading_it_back(store, size):
    key = "p", f"run of {size}"
    given = batch(call(key[1], "call3", said="replaced"), *records(key[1], size))
    store.commit(prepared := store.prepare(given))
    assert as_loaded(key, given, prepared) == store.load(key)
