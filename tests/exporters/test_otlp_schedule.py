from hypothesis import given
from hypothesis import strategies as st

from spanreel.exporters.otlp_schedule import BackOff, Schedule, Slot
from spanreel.storage.outbox import Head, digests


def schedule_of(*marks):
    schedule = Schedule(BackOff(1, 30))
    schedule.slots = [Slot(Head(id, 1, 400_000, digests(each))) for id, each in enumerate(marks)]
    return schedule


@given(
    st.lists(st.sets(st.sampled_from("abcde"), min_size=1, max_size=2), max_size=12),
    st.randoms(use_true_random=True),
)
def test_whatever_fails_each_entry_arrives_once_and_after_older_copies(marks, random):
    schedule, flying, arrived, now = schedule_of(*marks), [], [], 0
    while schedule.slots:
        now += random.random() * 20
        assert now < 10**6
        if random.random() < 0.6 and (taken := schedule.take(now)):
            flying.append((taken, now))
        elif flying:
            taken, began = flying.pop(random.randrange(len(flying)))
            outcome = random.choice(["accepted", "accepted", "refused", "down"])
            if outcome == "accepted":
                arrived += [slot.head.id for slot in taken]
                schedule.accepted(began)
                schedule.replace(taken, [])
            elif outcome == "refused":
                schedule.refused(taken, began, now)
            else:
                schedule.pause(began, now)
            schedule.release(taken)
    assert sorted(arrived) == list(range(len(marks)))
    for mark in "abcde":
        copies = [id for id in arrived if mark in marks[id]]
        assert copies == sorted(copies)


def test_pauses_double_up_to_the_limit_and_honour_the_backend_s_wish():
    schedule = schedule_of("a")
    for now, longest in enumerate((1, 2, 4, 8, 16, 30, 30)):
        schedule.pause(now * 100, now * 100)
        assert 0.69 * longest < schedule.wait_seconds(now * 100) <= longest
    schedule.pause(1000, 1000, asked_seconds=120)
    assert (bool(schedule.take(1119)), bool(schedule.take(1120))) == (False, True)


def test_a_backend_that_is_down_gets_one_request_at_a_time():
    schedule = schedule_of(*"abcdef")
    schedule.pause(0, 0)
    assert (len(schedule.take(5)), schedule.take(5)) == (2, [])
    schedule.accepted(5)
    assert len(schedule.take(6)) == 2


def test_many_refused_entries_do_not_keep_a_good_one_waiting_for_ever():
    schedule, now = schedule_of(*([str(number)] for number in range(40))), 0
    while schedule.slots[-1].head.id == 39:
        now += 1
        assert now < 3600
        if taken := schedule.take(now):
            if [slot.head.id for slot in taken] == [39]:
                schedule.replace(taken, [])
            else:
                assert schedule.refused(taken, now, now) < 2
            schedule.release(taken)
