"""A commit waits for requests that are on their way, and for nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from spanreel.storage.clickhouse import gathering
from spanreel.storage.prepared import Write, prepare
from tests.storage.records import batch, span


def group_sizes(writers, in_progress):
    sizes = []
    commits = gathering.GatheringCommit(lambda group: sizes.append(len(group)), lambda: in_progress)
    with ThreadPoolExecutor(writers) as pool:
        try:
            jobs = [pool.submit(commits.submit, Write(prepare(batch(span(f"r{n}"))))) for n in range(writers)]
            for job in jobs:
                job.result(30)
        finally:
            commits.close()
    return sizes


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(gathering, "_LULL_SECONDS", 3600)
    monkeypatch.setattr(gathering, "_LONGEST_SECONDS", 3600)


@pytest.mark.parametrize(("writers", "in_progress"), [(1, 0), (1, 1), (1, 2), (3, 6), (11, 16)])
def test_a_group_leaves_only_a_few_requests_behind(patient, writers, in_progress):
    assert group_sizes(writers, in_progress) == [writers]


def test_a_group_with_enough_records_waits_no_longer(patient, monkeypatch):
    monkeypatch.setattr(gathering, "_ENOUGH_RECORDS", 3)
    assert group_sizes(3, 100) == [3]


@pytest.mark.parametrize("bound", ["_LULL_SECONDS", "_LONGEST_SECONDS"])
def test_requests_that_never_come_hold_no_commit_for_good(patient, monkeypatch, bound):
    monkeypatch.setattr(gathering, bound, 0.01)
    assert group_sizes(1, 100) == [1]
