import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from spanreel.model.errors import ConfigError, TryAgain
from spanreel.storage.outbox import Entry, Outbox, digests


def entry(body, run="r"):
    return Entry(1, len(body), digests([run]), b"", body)


def opened(path, max_bytes=2**30):
    return closing(Outbox(path, max_bytes, "out"))


def bodies(outbox):
    return [each.body for each in outbox.entries([head.id for head in outbox.heads(0, 10**6)])]


def test_entries_from_many_threads_are_all_there_after_a_restart(tmp_path):
    sent = [b"%d" % number for number in range(200)]
    with opened(tmp_path / "q") as outbox, ThreadPoolExecutor(8) as pool:
        list(pool.map(outbox.put, map(entry, sent)))
    with opened(tmp_path / "q") as again:
        assert sorted(bodies(again)) == sorted(sent)
        assert (again.records, again.room) == (200, outbox.room)
        again.remove([head.id for head in again.heads(0, 200)])
        assert (again.records, again.room) == (0, 0)
    assert (tmp_path / "q").stat().st_size < 20_000


@pytest.mark.parametrize("cut", [1, 700, 2500])
def test_a_torn_tail_costs_only_the_entry_that_was_being_written(tmp_path, cut):
    with opened(tmp_path / "live/q") as outbox:
        for body in (b"first", b"second", b"torn" * 1000):
            outbox.put(entry(body))
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    log = tmp_path / "crashed/q-wal"
    log.write_bytes(log.read_bytes()[:-cut])
    with opened(tmp_path / "crashed/q") as outbox:
        outbox.put(entry(b"next"))
        assert bodies(outbox) == [b"first", b"second", b"next"]


def test_the_bound_spares_an_empty_queue(tmp_path):
    with opened(tmp_path / "q", 100) as outbox:
        outbox.put(entry(b"x" * 1000))
        with pytest.raises(TryAgain, match="full"):
            outbox.put(entry(b"y"))


def test_a_full_disk_is_retryable_and_leaves_the_counts_right(tmp_path):
    with opened(tmp_path / "q") as outbox:
        outbox._db.execute("PRAGMA max_page_count = 20")
        outbox.put(entry(b"fits"))
        with pytest.raises(TryAgain, match="disk is full"):
            outbox.put(entry(b"x" * 100_000))
        outbox.put(entry(b"fits too"))
        assert (bodies(outbox), outbox.records) == ([b"fits", b"fits too"], 2)


def test_parts_keep_the_place_of_their_entry(tmp_path):
    def halves(whole):
        middle = len(whole.body) // 2
        return [entry(whole.body[:middle]), entry(whole.body[middle:])] if middle else [whole]

    for more in (b"abcdefgh", b"ijkl"):
        with opened(tmp_path / "q") as outbox:
            outbox.put(entry(more))
            for _ in range(3):
                for head in outbox.heads(0, 100):
                    outbox.replace(head.id, halves)
            found = bodies(outbox)
    assert found == [bytes([letter]) for letter in b"abcdefghijkl"]


def test_no_byte_of_an_erased_or_delivered_entry_stays_in_any_file(tmp_path):
    pick, waiting = random.Random(1), {}
    with opened(tmp_path / "q") as outbox:
        for number in range(300):
            run = pick.choice(["GONE", "kept"])
            outbox.put(entry(run.encode() * pick.choice([2, 30, 300, 3000]), run))
            waiting[outbox.heads(max(waiting, default=0), 1)[0].id] = run
            if number % 3 == 0:
                outbox.remove([done := pick.choice(list(waiting))])
                del waiting[done]
        outbox.erase(["GONE"], lambda _: [])
        outbox.put(entry(b"GONE, and late", "GONE"))
        assert outbox.records == list(waiting.values()).count("kept") > 0
        assert not any(b"GONE" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_damaged_or_newer_file_stops_the_start_and_is_left_alone(tmp_path):
    (tmp_path / "damaged").write_bytes(b"nonsense" * 100)
    with pytest.raises(ConfigError, match="move the file away"):
        opened(tmp_path / "damaged")
    assert (tmp_path / "damaged").read_bytes() == b"nonsense" * 100
    with closing(sqlite3.connect(tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ConfigError, match="newer Spanreel"):
        opened(tmp_path / "newer")
