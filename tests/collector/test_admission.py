import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spanreel.collector import admission as module
from spanreel.collector.admission import Admission
from spanreel.model.errors import TryAgain


def test_a_request_that_is_alone_always_fits():
    admission = Admission(10)
    with admission.hold(50) as hold:
        hold.grow(50)
        assert admission.held_bytes == 100
    assert admission.held_bytes == 0


def test_a_request_without_room_is_told_to_try_again():
    admission = Admission(10, wait_seconds=0.01)
    with admission.hold(8), admission.hold(2):
        with pytest.raises(TryAgain, match="max_inflight_bytes"), admission.hold(1):
            pass
        assert admission.held_bytes == 10


def test_half_read_requests_that_fill_the_room_all_finish_within_the_bound():
    admission, started = Admission(40, wait_seconds=30), threading.Barrier(8)

    def upload(_):
        with admission.hold(5) as hold:
            started.wait()
            for _ in range(5):
                hold.grow(5)
            return admission.held_bytes

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(upload, range(8))) <= 40 + 30
    assert admission.held_bytes == 0


def test_a_slow_sender_gives_way_only_when_its_room_is_needed(monkeypatch):
    monkeypatch.setattr(module, "_SLOW_SECONDS", 0.01)
    admission, pieces = Admission(10), [b"half"]
    with admission.hold(8) as slow, pytest.raises(TryAgain, match="too slowly"), slow.receiving(pieces.clear):
        with admission.hold(2):
            assert pieces
        with admission.hold(5):
            assert (pieces, admission.held_bytes) == ([], 5)
    assert admission.held_bytes == 0


def test_an_announced_size_delays_other_large_requests_but_no_small_one(monkeypatch):
    monkeypatch.setattr(module, "_SLOW_SECONDS", 600)
    admission = Admission(10, wait_seconds=0.01)
    with admission.hold(1, announced=8), admission.hold(2, announced=2):
        with pytest.raises(TryAgain), admission.hold(1, announced=5):
            pass
        monkeypatch.setattr(module, "_SLOW_SECONDS", 0)
        with admission.hold(1, announced=5):
            assert admission.held_bytes == 4
