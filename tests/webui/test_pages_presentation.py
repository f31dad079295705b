"""How the viewer writes numbers and text, and lays out charts."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanreel.model.printable import printable
from spanreel.model.replay import Replay, ReplayTurn
from spanreel.webui.charts import Series, chart, time_axis
from spanreel.webui.formatting import duration, money, percent
from spanreel.webui.markup import as_text, marked, marked_with_blanks
from spanreel.webui.wording import replay_outcome

TEXTS = st.lists(
    st.sampled_from(["<b>", "&", '"', " ", "\n", "\t", "\0", "\u202e", "é", "[REDACTED:", "x]"])
).map("".join)


@pytest.mark.parametrize(
    ("picos", "currency", "written"),
    [
        (0, "USD", "$0"),
        (1, "USD", "<$0.000001"),
        (420 * 10**6, "USD", "$0.000420"),
        (18 * 10**10, "EUR", "€0.1800"),
        (1234 * 10**12, "CHF", "1,234.00 CHF"),
        (10**9, None, "0.001000"),
    ],
)
def test_money(picos, currency, written):
    assert money(picos, currency) == written


@given(st.integers(1, 10**20))
def test_no_cost_reads_as_zero(picos):
    assert re.search("[1-9]", money(picos, "USD"))


@pytest.mark.parametrize(
    ("ms", "written"),
    [(0, "0 ms"), (0.42, "420 µs"), (946.7, "946 ms"), (1500, "1.5 s"), (59_990, "1m 00s"), (9e7, "1d 01h")],
)
def test_duration(ms, written):
    assert duration(ms) == written


def test_a_rare_failure_is_not_rounded_away():
    assert [percent(part, 10**6) for part in (0, 1, 10**6 - 1, 10**6)] == ["0%", "<0.1%", ">99.9%", "100%"]


@given(TEXTS, st.sampled_from([marked, marked_with_blanks]))
def test_marking_adds_only_our_own_tags_and_loses_nothing(text, mark):
    bare = re.sub(r"</?(?:mark|span)\b[^>]*>", "", mark(text))
    assert "<" not in bare
    assert html.unescape(bare) == printable(text)


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ('{"n":9223372036854775807,"x":1.10}', '{\n  "n": 9223372036854775807,\n  "x": 1.10\n}'),
        (r'["caf\u00e9 \\u00e9 \u0022 \u202e"]', '[\n  "café \\\\u00e9 \\u0022 \\u202e"\n]'),
        ('{"cut": "of', '{"cut": "of'),
        ("[" * 100_000, "[" * 100_000),
        ("[" * 33 + "]" * 33, "[" * 33 + "]" * 33),
        (["a", 1], '["a", 1]'),
    ],
    ids=["digits", "escapes", "cut off", "deep", "too deep to indent", "short list"],
)
def test_json_is_indented_without_being_changed(value, written):
    assert as_text(value) == written


@given(st.integers(0, 2**63 - 1), st.integers(0, 2**63 - 1))
def test_an_axis_covers_its_range_in_a_readable_number_of_buckets(one, other):
    first, last = sorted((one, other))
    axis = time_axis(first, last)
    assert axis.starts[0] <= first and last < axis.starts[-1] + axis.step_ns
    assert len(axis.starts) <= 40


@given(st.lists(st.integers(1, 10**15), min_size=1, max_size=6))
def test_every_value_shows_in_a_stacked_bar(values):
    axis = time_axis(0, 0)
    [column] = chart(axis, [Series("s", "c1", {0: value}) for value in values], str, str).columns
    assert [mark.height >= 1 for mark in column.marks] == [True] * len(values)
    assert column.marks[-1].top > -len(values)


@pytest.mark.parametrize("status", ["STARTED", "STOPPED", "REFUSED"])
@pytest.mark.parametrize("running", [True, False])
def test_only_a_completed_replay_looks_like_success(status, running):
    matched = {"id": "r", "project_id": "p", "session_key": "s", "asset_id": "a", "turns_total": 1}
    matched["turns"] = [ReplayTurn(index=0, sent=True, comparison="MATCH")]
    assert replay_outcome(Replay(status=status, running=running, **matched))[0] != "good"
    assert replay_outcome(Replay(status="COMPLETED", **matched))[0] == "good"
