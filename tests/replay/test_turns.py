"""Replies are compared as canonical JSON."""

import json

from hypothesis import given
from hypothesis import strategies as st

from spanreel.model.replay import ReplayTurn
from spanreel.replay.turns import canonical_json, compared

TEXTS = st.lists(st.text('a"\\], \né🎻', max_size=4), max_size=3)


def test_canonical_json_escapes_only_what_it_must():
    assert (
        canonical_json(["é/\x7f\u2028🎻", '\x1f\b\n"\\'])
        == '["é/\x7f\u2028🎻","\\u001f\\b\\n\\"\\\\"]'.encode()
    )


@given(TEXTS, TEXTS)
def test_the_verdict_and_the_first_difference_follow_from_the_bytes(original, received):
    turn = compared(ReplayTurn(index=0), original, received)
    old, new, at = canonical_json(original), canonical_json(received), turn.first_difference_byte
    assert (json.loads(new), turn.replay_bytes) == (received, len(new))
    assert (turn.comparison == "MATCH") == (original == received) == (at is None)
    assert (turn.comparison == "MESSAGE_COUNT_CHANGED") == (len(original) != len(received))
    assert at is None or (old[:at] == new[:at] and old[at] != new[at])
