import json
import re
import stat
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSelector

from spanreel.exporters import parquet, parquet_files, parquet_rows
from spanreel.exporters.parquet import ParquetExporter
from spanreel.model.batch import (
    MAX_TIME_NS,
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    Pin,
    Resource,
    Scope,
)
from spanreel.model.errors import ConfigError, TryAgain
from spanreel.model.facts import Evidence, Facts, Usage
from spanreel.model.sessions import add_up
from spanreel.storage.outbox import Outbox
from tests.exporters.rig import (
    NOON_NS,
    counted,
    eventually,
    log_record,
    made,
    queued,
    run_id,
    span,
    spans,
    started,
)
from tests.model.traces import CAPTURES, capture, process, runs_of

MANUAL = (Path(__file__).parents[2] / "docs/exporters.md").read_text(encoding="utf-8")
PROJECTS = [
    "p",
    "P",
    "123",
    "../up",
    "a/b\\c",
    "..",
    "é 😀",
    "day=1",
    "*?[a]{b}",
    "%41",
    "\0\n",
    "語" * 256,
    "語" * 255,
]


@pytest.fixture(autouse=True)
def _patient_close(monkeypatch):
    monkeypatch.setattr(parquet, "_CLOSE_SECONDS", 60)


def archiving(tmp_path, **config):
    return started(ParquetExporter, tmp_path / "data", **{"path": str(tmp_path / "archive"), **config})


def archive(tmp_path, *batches):
    with archiving(tmp_path, serve=False, flush_interval="10ms") as exporter:
        for batch in batches:
            exporter.export(batch)
        exporter.serve()
        eventually(lambda: not queued(exporter, "records"))


def rows(tmp_path, columns="* EXCLUDE (start_at)"):
    query = f"SELECT {columns} FROM read_parquet('{tmp_path}/archive/**/*.parquet') ORDER BY received_ns"
    return duckdb.connect().sql(query).to_arrow_table().to_pylist()


def test_every_kind_of_record_reads_back_with_typed_columns(tmp_path):
    facts = Facts(
        "llm", "openai", "m", usage=Usage(100, 10, 5), cost_picos=200_000, evidence=Evidence("loop", "r", 2)
    )
    call = span(
        attributes={"n": 2**63 - 1}, resource=Resource({"a": 1}), scope=Scope("lib"), facts=facts, kind=3
    )
    call.events, call.links = [Event("e", 1)], [Link("r", "s")]
    owner = "p", run_id(1)
    others = [Artifact(*owner, "a", "x.txt")], [Declaration(*owner, "d", input_tokens=7)]
    archive(
        tmp_path,
        Batch([call], [log_record()], *others, [Annotation(*owner, "n", 1, "good")], [Pin(*owner, True)]),
    )
    found = {row["type"]: row for row in rows(tmp_path)}
    assert [*found] == ["span", "event", "artifact", "declaration", "annotation", "pin"]
    expected = {
        "input_tokens": 100,
        "cache_read_tokens": 5,
        "cost_micros": 0.2,
        "evidence_tag": "loop",
        "model": "m",
    }
    expected |= {"start_ns": NOON_NS, "attributes": '{"n":9223372036854775807}', "scope": '{"name":"lib"}'}
    assert {name: found["span"][name] for name in expected} == expected
    details = {kind: json.loads(row["detail"]) for kind, row in found.items()}
    assert details["span"] == {
        "kind": 3,
        "events": [{"name": "e", "time_ns": 1}],
        "links": [{"run_id": "r", "span_id": "s"}],
    }
    assert (details["event"]["body"], details["declaration"], details["pin"]) == (
        "said",
        {"input_tokens": 7},
        {"pinned": True},
    )
    assert all(f"`{name}`" in MANUAL for name in parquet_rows.SCHEMA.names)


def test_any_project_and_day_is_one_safe_folder_that_duckdb_and_clickhouse_read_whole(tmp_path):
    chdb = pytest.importorskip("chdb")
    times = [0, NOON_NS, MAX_TIME_NS - 5]
    sent = [
        span(project=project, start_ns=time, attributes={"é": project})
        for project in PROJECTS
        for time in times
    ]
    archive(tmp_path, Batch(sent))
    files = list((tmp_path / "archive").rglob("*.parquet"))
    assert len({path.name for path in files}) == len(sent)
    for path in files:
        shape = r"project=[\w%.~-]{1,120}/day=(1970-01-01|2023-11-15|2262-04-11)/[\w-]+\.parquet"
        assert re.fullmatch(shape, path.relative_to(tmp_path / "archive").as_posix(), re.ASCII)
    assert pq.read_metadata(files[0]).row_group(0).column(0).compression == "ZSTD"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}

    expected = [(each.project_id, each.start_ns, each.attributes) for each in sent]
    query = f"SELECT * FROM file('{tmp_path}/archive/**/*.parquet') ORDER BY received_ns"
    clickhouse = [json.loads(line) for line in chdb.query(query, "JSONEachRow").bytes().splitlines()]
    for found in (
        rows(tmp_path),
        clickhouse,
        pq.read_table(tmp_path / "archive").sort_by("received_ns").to_pylist(),
    ):
        assert [
            (row["project_id"], int(row["start_ns"]), json.loads(row["attributes"])) for row in found
        ] == expected
    assert all(row["project"] == row["project_id"] for row in rows(tmp_path) if len(row["project_id"]) < 20)


@pytest.mark.parametrize("name", CAPTURES)
def test_the_manual_s_query_counts_retried_spans_and_twins_as_spanreel_does(tmp_path, name):
    archive(tmp_path, *[process(batch) for batch in capture(name) * 2 if batch])
    [query] = re.findall(r"```sql\n(WITH latest.*?)```", MANUAL, re.S)
    totals = add_up(list(runs_of(capture(name)).values()))
    found = (
        duckdb.connect().sql(query.replace("'archive/", f"'{tmp_path}/archive/")).to_arrow_table().to_pylist()
    )
    for column in ("input_tokens", "output_tokens"):
        assert sum(row[column] for row in found) == getattr(totals, column)
    assert sum(row["cost_micros"] for row in found) == pytest.approx(totals.total_cost_micros, abs=0.5)


def test_many_requests_make_few_files_and_a_stop_writes_the_rest(tmp_path):
    with archiving(tmp_path, serve=False) as exporter:
        for run in range(1, 51):
            exporter.export(spans(run))
        exporter.serve()
        eventually(lambda: counted(exporter, "exported_records"))
        exporter.export(spans(51))
        assert len(list(tmp_path.rglob("*.parquet"))) == 1
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert [int(row["run_id"], 16) for row in rows(tmp_path)] == [*range(1, 52)]


def test_a_flush_that_is_repeated_doubles_nothing(tmp_path, monkeypatch):
    def cut_short(*_):
        raise TryAgain("Killed.")

    with monkeypatch.context() as patch, archiving(tmp_path, flush_interval="10ms") as exporter:
        patch.setattr(Outbox, "remove", cut_short)
        exporter.export(spans(1))
        eventually(lambda: counted(exporter, "export_failures", "unavailable"))
        exporter.export(spans(2))
    archive(tmp_path, spans(3))
    assert [int(row["run_id"], 16) for row in rows(tmp_path)] == [1, 2, 3]


def test_a_command_writes_nothing_and_erasure_reaches_what_waits(tmp_path):
    with archiving(tmp_path, serve=False) as exporter:
        exporter.export(spans(1, 2))
        exporter.export(spans(1))
        assert "has written" in exporter.erase([("p", run_id(1)), ("q", run_id(2))])
    assert not (tmp_path / "archive").exists()
    archive(tmp_path)
    assert rows(tmp_path, "run_id") == [{"run_id": run_id(2)}]


class Flaky:
    """pyarrow's mock filesystem, whose first upload breaks off halfway."""

    def __init__(self, can_move):
        self.inner, _ = parquet_files.open_filesystem("mock:///")
        self.can_move, self.seen_after_the_break = can_move, None

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def visible(self):
        return [
            info.path
            for info in self.get_file_info(FileSelector("", recursive=True))
            if info.extension == "parquet"
        ]

    def open_output_stream(self, path, **options):
        if self.seen_after_the_break is not None:
            return self.inner.open_output_stream(path, **options)
        with self.inner.open_output_stream(path) as stream:
            stream.write(b"PAR1 half")
        self.seen_after_the_break = self.visible()
        raise OSError("Lost mock://me:" + "hush-hush@bucket")

    def move(self, source, target):
        if not self.can_move:
            raise NotImplementedError
        self.inner.move(source, target)


@pytest.mark.parametrize("can_move", [True, False])
def test_another_filesystem_never_shows_a_partial_file(tmp_path, monkeypatch, caplog, can_move):
    remote = Flaky(can_move)
    monkeypatch.setattr(parquet_files, "open_filesystem", lambda uri: (remote, "bucket/a"))
    with archiving(tmp_path, path="mock://me:" + "hush-hush@bucket/a", flush_interval="10ms") as exporter:
        exporter.export(spans(1, 2))
        eventually(lambda: not queued(exporter, "records"))
    [path] = remote.visible()
    assert path.startswith("bucket/a/project=p/day=2023-11-15/")
    assert (remote.seen_after_the_break, pq.read_table(remote.open_input_file(path)).num_rows) == ([], 2)
    assert "Lost" in caplog.text
    assert "hush" not in caplog.text


def test_a_file_uri_is_a_folder_and_one_that_cannot_be_written_stops_the_start(tmp_path):
    (tmp_path / "a file").touch()
    with pytest.raises(ConfigError, match=r"Can't write .*/a file/below"):
        made(ParquetExporter, tmp_path, path=(tmp_path / "a file/below").as_uri()).serve()
