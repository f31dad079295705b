"""Copying a DuckDB store into ClickHouse."""

from contextlib import closing

import yaml

from spanreel.model.access import ContentPolicy
from spanreel.model.batch import Annotation, Pin, Resource
from spanreel.model.query import Page, RunFilter
from spanreel.storage.clickhouse.copy import copy_records
from spanreel.storage.control import ControlStore
from spanreel.storage.duckdb.store import DuckDBStore
from spanreel.storage.policies import LocalPolicies
from tests.servers import run_cli
from tests.storage.clickhouse.front import config
from tests.storage.records import batch, call, span

SECRET = "sk-" + "proj-" + "Zq8" * 16


def copy(folder, settings):
    (folder / "new.yml").write_text(yaml.safe_dump(settings))
    return run_cli("copy", "--config", folder / "new.yml", "--data-dir", folder)


def test_everything_arrives_as_it_was_stored(url, collector, tmp_path):
    with closing(DuckDBStore(tmp_path)) as source, closing(ControlStore(tmp_path)) as control:
        source.write(batch(span("r", resource=Resource({"env": "prod"})), call("r", said=SECRET), span("x")))
        source.write(batch(Pin("p", "r", True), Annotation("p", "r", "n", 1, label="good")))
        source.delete([("p", "x")], forever=True)
        LocalPolicies(control).set("p", ContentPolicy(read=False))
        run, records = source.load(("p", "r"))
    assert copy(tmp_path, config(url)).output == "Copied 4 records.\n"
    assert copy(tmp_path, config(url)).output == "Copied 0 records. 4 were there already.\n"
    target = collector()
    assert (target.load(("p", "r")), target.find(RunFilter(), Page())[0]) == ((run, records), [run])
    assert target.erased([("p", "x")]) == {("p", "x")}
    assert target.policies.all() == {"p": ContentPolicy(read=False)}


def test_a_copy_goes_on_where_it_stopped_and_follows_erasures_on_both_sides(collector, tmp_path, monkeypatch):
    monkeypatch.setattr("spanreel.storage.clickhouse.copy._STEP_RECORDS", 2)
    target = collector()
    with closing(DuckDBStore(tmp_path)) as source:
        source.write(batch(*(call(run) for run in "abcde")))
        steps = copy_records(source, target)
        assert [next(steps), next(steps)] == [(0, 5), (2, 5)]
        source.delete([("p", "a")], forever=True)
        target.delete([("p", "c")], forever=True)
        target.write(batch(call("d", tokens=(7, 7))))
        assert list(copy_records(source, target)) == [(1, 4), (3, 4), (4, 4)]
    runs = target.find(RunFilter(), Page(descending=False))[0]
    assert [(run.id, run.input_tokens) for run in runs] == [("b", 100), ("d", 7), ("e", 100)]


def test_a_copy_says_what_it_lacks(tmp_path):
    assert "exports to clickhouse" in copy(tmp_path, {}).output
    assert "no DuckDB store" in copy(tmp_path, config("chdb:engine")).output
