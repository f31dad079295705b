"""A commit waits for requests that are on their way, and for nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from spanreel.storage.gathering import Gathering, GatheringCommit
from spanreel.storage.prepared import Write, prepare
from tests.storage.records import batch, span

PATIENT = Gathering(enough_records=8192, enough_behind=5, lull_seconds=3600, longest_seconds=3600)


def group_sizes(writers, in_progress, **rules):
    sizes = []
    commits = GatheringCommit(
        lambda group: sizes.append(len(group)), PATIENT._replace(**rules), lambda: in_progress
    )
    with ThreadPoolExecutor(writers) as pool:
        try:
            jobs = [pool.submit(commits.submit, Write(prepare(batch(span(f"r{n}"))))) for n in range(writers)]
            for job in jobs:
                job.result(30)
        finally:
            commits.close()
    return sizes


@pytest.mark.parametrize(("writers", "in_progress"), [(1, 0), (1, 1), (1, 2), (3, 6), (11, 16)])
def test_a_group_leaves_only_a_few_requests_behind(writers, in_progress):
    assert group_sizes(writers, in_progress) == [writers]


def test_a_group_with_enough_records_waits_no_longer():
    assert group_sizes(3, 100, enough_records=3) == [3]


def test_a_small_write_is_not_held():
    assert group_sizes(1, 100, hurried_below=2) == [1]


@pytest.mark.parametrize("bound", ["lull_seconds", "longest_seconds"])
def test_requests_that_never_come_hold_no_commit_for_good(bound):
    assert group_sizes(1, 100, **{bound: 0.01}) == [1]
