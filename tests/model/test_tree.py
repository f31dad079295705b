"""The running order of spans, and the root that a native run is given."""

from spanreel.model.batch import GENERATED_ROOT_ID
from spanreel.model.tree import walk, with_generated_root
from tests.model.traces import MS, T0, batch_of, declare, span


def shape(spans):
    return [(s.id, depth) for s, depth in walk(spans)]


def test_children_follow_their_parent_in_the_order_they_started():
    spans = [
        span("b", "root", 5),
        span("lost", "absent", 7),
        span("a", "root", 1),
        span("a1", "a", 6),
        span("root"),
    ]
    assert shape(spans) == [("root", 0), ("a", 1), ("a1", 2), ("b", 1), ("lost", 0)]


def test_spans_in_a_cycle_are_each_shown_once_with_what_hangs_from_them():
    spans = [span("self", "self"), span("child", "x", 1), span("x", "y", 2), span("y", "x", 3)]
    assert shape(spans) == [("self", 0), ("x", 0), ("child", 1), ("y", 1)]


def test_a_native_run_gets_one_root_over_its_parentless_spans():
    records = batch_of(
        [declare(status="blocked", agent_name="coder"), span("a", None, 1, 5), span("b", "a", 2, 9)]
    )
    rooted = with_generated_root(records)
    assert shape(rooted.spans) == [(GENERATED_ROOT_ID, 0), ("a", 1), ("b", 2)]
    root = rooted.spans[0]
    assert (root.name, root.status, root.start_ns, root.end_ns) == (
        "agent.run",
        "blocked",
        T0 + MS,
        T0 + 9 * MS,
    )
    assert root.attributes == {"agent.name": "coder", "project.id": "p"}
    assert [s.parent_id for s in records.spans] == [None, "a"]
    assert with_generated_root(rooted) is rooted


def test_the_root_of_an_unfinished_run_has_no_end():
    assert with_generated_root(batch_of([declare(), span("a")])).spans[0].end_ns is None


def test_an_otlp_run_gets_no_root():
    records = batch_of([declare(native=False, imported=True), span("a", "absent")])
    assert with_generated_root(records) is records
