import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanreel.exporters import file
from spanreel.exporters.file import FileExporter
from spanreel.model.batch import Batch
from spanreel.model.errors import ConfigError, TryAgain
from spanreel.proto.otlp import decode_traces
from tests.exporters.rig import log_record, made, span, spans, started


def runs_in(*paths):
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    return [int(each.run_id, 16) for line in lines for each in decode_traces(line, "json").batch.spans]


def test_spans_and_logs_get_a_line_each_in_a_private_file(tmp_path):
    path = tmp_path / "new/folder/out.jsonl"
    with started(FileExporter, tmp_path, path=str(path)) as exporter:
        exporter.export(Batch([span(name="two\nlines")], [log_record()]))
        assert [[*json.loads(line)] for line in path.read_bytes().splitlines()] == [
            ["resourceSpans"],
            ["resourceLogs"],
        ]
    assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.rglob("*")} == {0o600, 0o700}


def test_rotation_loses_nothing_and_keeps_files_within_their_size(tmp_path):
    config = {
        "path": str(tmp_path / "out[1].jsonl"),
        "rotation": {"max_megabytes": 0.002, "max_backups": None},
    }
    with started(FileExporter, tmp_path, **config) as exporter, ThreadPoolExecutor(8) as pool:
        list(pool.map(exporter.export, map(spans, range(1, 61))))
    files = list(tmp_path.glob("*.jsonl"))
    assert sorted(runs_in(*files)) == [*range(1, 61)]
    assert max(each.stat().st_size for each in files) <= 0.002 * 2**20


def test_only_the_oldest_of_its_own_backups_are_deleted(tmp_path):
    (tmp_path / "out-notes.jsonl").touch()
    (tmp_path / "out-2999-01-01T00-00-00.000000.jsonl").touch()  # The clock has been set back since.
    config = {"path": str(tmp_path / "out.jsonl"), "rotation": {"max_megabytes": 0.0001, "max_backups": 2}}
    with started(FileExporter, tmp_path, **config) as exporter:
        for run in range(1, 7):
            exporter.export(spans(run))
    assert runs_in(*sorted(tmp_path.glob("*.jsonl"))) == [4, 5, 6]
    assert (tmp_path / "out-notes.jsonl").exists()


LINE = file.lines_of(spans(1))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (LINE + LINE[:100], LINE),
        (LINE + LINE[:3], LINE),
        (LINE + b"\0" * 300_000, LINE),
        (LINE[:-2], b""),
        (LINE[:-1], LINE),
        (b"someone's notes", b"someone's notes\n"),
    ],
    ids=range(6),
)
def test_a_torn_last_line_is_removed_at_the_start_and_any_other_is_kept(tmp_path, before, after):
    path = tmp_path / "out.jsonl"
    path.write_bytes(before)
    with started(FileExporter, tmp_path, path=str(path)) as exporter:
        assert path.read_bytes() == after
        exporter.export(spans(1))
    assert path.read_bytes() == after + LINE


def test_a_failed_write_is_retryable_and_leaves_no_part_of_a_line(tmp_path, monkeypatch):
    def full(opened, text):
        opened.write(text[:50])
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.jsonl"
    with started(FileExporter, tmp_path, path=str(path)) as exporter:
        exporter.export(spans(1))
        with monkeypatch.context() as patch, pytest.raises(TryAgain):
            patch.setattr(file, "_write", full)
            exporter.export(spans(2))
        assert runs_in(path) == [1]
        path.rename(tmp_path / "moved")
        exporter.export(spans(3))
    assert runs_in(path) == [3]


def test_a_command_that_opens_the_folder_makes_no_file(tmp_path):
    with started(FileExporter, tmp_path, serve=False, path=str(tmp_path / "out.jsonl")):
        assert not list(tmp_path.iterdir())


def test_a_path_that_cannot_work_stops_the_start(tmp_path):
    with pytest.raises(ConfigError, match="is a folder"):
        made(FileExporter, tmp_path, path=str(tmp_path))
    with started(FileExporter, tmp_path, path=str(tmp_path / "out")):
        with pytest.raises(ConfigError, match="Another exporter"):
            made(FileExporter, tmp_path, path=str(tmp_path / "out")).serve()
        with pytest.raises(ConfigError, match="Can't write"):
            made(FileExporter, tmp_path, path=str(tmp_path / "out/below")).serve()
