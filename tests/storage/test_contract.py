"""What every store engine must do."""

import random
import threading
import time
from contextlib import ExitStack

import pytest

from spanreel.model.batch import (
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Pin,
    Resource,
    Scope,
)
from spanreel.model.errors import BadInput, LimitExceeded, PartlyRefused
from spanreel.model.query import Grouping, Page, Position, RunFilter
from spanreel.model.settings import Limits
from tests.storage.engines import ENGINES
from tests.storage.records import NOW, SECOND, batch, call, derive, span, tool


@pytest.fixture(params=ENGINES)
def open_store(request, tmp_path):
    """Opens the store. Opening it again closes it first."""
    with ENGINES[request.param](tmp_path) as engine, ExitStack() as stack:

        def opened(**limits):
            stack.close()
            store = engine(Limits(**limits))
            stack.callback(store.close)
            return store

        yield opened


@pytest.fixture
def store(open_store):
    return open_store()


def found(store, page=None, **where):
    return [run.id for run in store.find(RunFilter(**where), page or Page(descending=False))[0]]


def only(store, **where):
    [run] = store.find(RunFilter(**where), Page())[0]
    return run


def totals(store, *by, **where):
    [groups] = store.totals(RunFilter(**where), [Grouping(by)])
    return {t.group: t for t in groups} if by else groups[0]


def sql(store, text, projects=None, hidden=(), max_rows=100, seconds=10):
    return store.query(
        text, projects=projects, hidden_projects=hidden, max_rows=max_rows, timeout_seconds=seconds
    )


def test_every_kind_of_record_comes_back_whole_after_a_restart(open_store):
    values = {
        "a.b": 1,
        "a.b.c": 2**63 - 1,
        "nul\0": "x\0y",
        "f": 1.0,
        "deep": [{"$double": "NaN"}],
        "é": None,
    }
    source = {"resource": Resource({"service.name": "s"}, "url", 1), "scope": Scope("lib", "1", {"k": True})}
    written = batch(
        span("r", attributes=values, kind=3, flags=257, status_message="m", trace_state="a=b", **source),
        span("r", "child", "root", events=[Event("e", 5, {"k": 1})], links=[Link("o", "s")], dropped_links=2),
        LooseEvent("p", "r", "child", Event("log", 7, {"k": [1]}, "e1", "warning", {"body": 1}), 3, **source),
        Artifact("p", "r", "a1", "out.xml", size=4),
        Declaration("p", "r", "d1", task_id="t", attributes={"branch": "main"}),
        Annotation("p", "r", "n1", 9, "good", 0.5, "note"),
        Pin("p", "r", True),
    )
    open_store().write(written)
    run, records = open_store().load(("p", "r"))
    assert records == written
    assert (run.pinned, run.task_id, run.labels, run.event_count) == (True, "t", ["good"], 2)


def test_a_run_loads_without_payloads_and_a_span_with_them(store):
    event = LooseEvent("p", "r", "call", Event("log", 7, {"k": 1}, "e1"))
    store.write(batch(span("r"), call("r", said="hello"), event))
    run, outline = store.load(("p", "r"), payloads=False)
    assert (run.user_text, run.input_tokens) == ("hello", 100)
    assert [s.attributes for s in outline.spans] == [{}, {}]
    whole = store.load_span(("p", "r"), "call")
    assert ([s.id for s in whole.spans], whole.events) == (["call"], [event])
    assert whole.spans[0].attributes["gen_ai.response.model"] == "m1"
    assert store.load(("p", "absent")) is None
    assert not store.load_span(("p", "r"), "absent")


@pytest.mark.parametrize("read_between", [False, True])
def test_the_later_copy_of_a_span_wins_and_keeps_loose_events(store, read_between):
    event = LooseEvent("p", "r", "call", Event("log", 7, id="e1"))
    store.write(batch(span("r"), call("r", tokens=(1, 1)), call("r", tokens=(2, 2)), event))
    if read_between:
        assert only(store).input_tokens == 2
    store.write(batch(call("r", tokens=(3, 3))))
    run = only(store)
    assert (run.span_count, run.event_count, run.input_tokens) == (2, 1, 3)
    assert sql(store, "SELECT count(*) FROM spans").rows == [[2]]


def test_runs_are_keyed_by_project_and_id(store):
    store.write(
        batch(span("r", project="a"), span("r", project="b"), span("r", "x", "root", project="b"), span("s"))
    )
    assert store.locate(["r", "absent"]) == [("a", "r"), ("b", "r")]
    assert [only(store, projects=(p,), ids=("r",)).span_count for p in "ab"] == [1, 2]
    assert store.locate(["r"]) == [("a", "r"), ("b", "r")]
    assert store.projects() == ["a", "b", "p"]
    assert found(store, projects=()) == []


@pytest.mark.parametrize("seed", range(3))
def test_any_order_split_repetition_and_restart_gives_the_same_runs(open_store, seed):
    def spans():
        for run, calls in (("small", 2), ("medium", 40), ("large", 400)):
            yield span(run, seconds=500)
            yield from (call(run, f"c{n}", at=n, response=f"{run}{n}") for n in range(calls))

    pick, store = random.Random(seed), open_store()
    waiting = list(spans()) + pick.sample(list(spans()), 100)
    pick.shuffle(waiting)
    while waiting:
        size = pick.randint(1, 60)
        store.write(batch(*waiting[:size]))
        del waiting[:size]
        if pick.random() < 0.3:
            found(store)
        if pick.random() < 0.1:
            store = open_store()
    runs = store.find(RunFilter(), Page(sort="spans"))[0]
    assert [(r.span_count, r.input_tokens, r.status) for r in runs] == [
        (401, 40_000, "ok"),
        (41, 4000, "ok"),
        (3, 200, "ok"),
    ]
    assert sql(store, "SELECT count(*) FROM spans").rows == [[445]]


def test_a_read_sees_every_write_that_returned_whatever_else_is_going_on(store):
    seen = []

    def sender(name):
        for n in range(1, 9):
            store.write(batch(call(name, f"c{n}")))
            seen.append(
                (only(store, ids=(name,)).span_count, len(store.load(("p", name))[1].spans)) == (n, n)
            )

    threads = [threading.Thread(target=sender, args=(f"r{n}",)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [True] * 32


@pytest.fixture
def filled(store):
    ann = {"session.id": "s1", "user.id": "ann"}
    prod = Resource({"env": "prod"})
    store.write(
        batch(
            span("a", at=0, attributes=ann | {"tier": "gold"}, resource=prod),
            call("a", said="Où est la STRASSE? 100%", tokens=(1000, 10)),
            span("b", at=10, seconds=5, status="error", attributes=ann),
            call("b", at=10, model="m2"),
            tool(
                "b",
                "t",
                "fetch",
                at=11,
                status="error",
                attributes={"n": 7, "out": '{"q": "caf\\u00e9 \\"x\\""}'},
            ),
            span("c", at=20, attributes={"session.id": "s2", "user.id": "bob", "task.id": "t1"}),
            call("c", at=20, model="unknown", attributes={"tier": "free", "a/b~": True}),
            tool("c", "t", "fetch", at=20),
            call("d", at=30, parent="absent"),
            Annotation("p", "c", "n", 1, label="checked"),
            Pin("p", "c", True),
        )
    )
    return store


FILTERS = [
    ({}, "abcd"),
    ({"text": "où est la straße"}, "a"),
    ({"text": "100%"}, "a"),
    ({"text": "%_"}, ""),
    ({"text": "' OR 1=1 --"}, ""),
    ({"text": "strasse", "hidden_projects": None}, ""),
    ({"text": "strasse", "hidden_projects": ("p",)}, ""),
    ({"text": "BOB", "hidden_projects": None}, "c"),
    ({"text": "gold"}, ""),
    ({"text": "GOLD", "deep": True}, "a"),
    ({"text": "SESSION.ID", "deep": True}, "abc"),
    ({"text": "sskssion.id", "deep": True}, ""),
    ({"text": 'café "x"', "deep": True}, "b"),
    ({"text": "gold", "deep": True, "hidden_projects": ("p",)}, ""),
    ({"statuses": ("failed",)}, "b"),
    ({"statuses": ("running", "error")}, "bd"),
    ({"models": ("m2",)}, "b"),
    ({"tasks": ("t1",)}, "c"),
    ({"sessions": ("s1",)}, "ab"),
    ({"persons": ("bob",)}, "c"),
    ({"persons": ("bob",), "aliases": (("p", "ann"),)}, "abc"),
    ({"persons": ("bob",), "aliases": (("other", "ann"),)}, "c"),
    ({"labels": ("checked",)}, "c"),
    ({"tools": ("fetch",)}, "bc"),
    ({"failed_tools": ("fetch",)}, "b"),
    ({"pinned": True}, "c"),
    ({"pinned": False}, "abd"),
    ({"unpriced": True}, "c"),
    ({"since_ns": NOW + 10 * SECOND, "until_ns": NOW + 30 * SECOND}, "bc"),
    ({"min_cost_micros": 200}, "a"),
    ({"max_cost_micros": 20}, "bcd"),
    ({"min_duration_ms": 5000}, "b"),
    ({"attributes": (("tier", "free"),)}, "c"),
    ({"attributes": (("tier", "gold"), ("env", "prod"))}, "a"),
    ({"attributes": (("n", "7"),)}, "b"),
    ({"attributes": (("a/b~", "true"),)}, "c"),
    ({"attributes": (("tier", "gold"),), "hidden_projects": None}, ""),
    ({"attributes": (("session.id", "s2"),), "hidden_projects": None}, "c"),
]


def test_filters(filled):
    assert [(where, "".join(found(filled, **where))) for where, _ in FILTERS] == FILTERS


def test_a_run_with_no_root_reads_as_incomplete_after_five_minutes(filled, monkeypatch):
    assert found(filled, statuses=("incomplete",)) == []
    later = time.time_ns() + 301 * SECOND
    monkeypatch.setattr(time, "time_ns", lambda: later)
    assert found(filled, statuses=("incomplete",)) == ["d"]
    assert found(filled, statuses=("failed",)) == ["b", "d"]
    assert found(filled, statuses=("running",)) == []


@pytest.mark.parametrize("sort", ["start", "cost", "duration", "tokens", "spans"])
@pytest.mark.parametrize("descending", [True, False])
def test_pages_cover_every_run_once_despite_ties(store, sort, descending):
    store.write(
        batch(
            *(
                call(f"r{n}", parent=None, at=n % 3, tokens=(n % 4, 1), project=p)
                for n in range(7)
                for p in "xy"
            )
        )
    )
    whole = [run.key for run in store.find(RunFilter(), Page(sort=sort, descending=descending))[0]]
    paged, after = [], None
    for _ in range(4):
        runs, after = store.find(RunFilter(), Page(limit=4, sort=sort, descending=descending, after=after))
        paged += [run.key for run in runs]
    assert (paged, after, len(set(paged))) == (whole, None, 14)


def test_totals_by_each_dimension(filled):
    overall = totals(filled)
    assert (overall.runs, overall.failed_runs, overall.spans, overall.tool_calls) == (4, 1, 9, 2)
    assert (overall.input_tokens, overall.total_cost_micros, overall.unpriced_calls) == (1300, 240, 1)

    def inputs(*by, **where):
        return {group: t.input_tokens for group, t in totals(filled, *by, **where).items()}

    assert inputs("person") == {("ann",): 1100, ("bob",): 100, (None,): 100}
    assert inputs("model") == {("m1",): 1100, ("m2",): 100, ("unknown",): 100}
    assert inputs("status", "model", persons=("ann",)) == {("ok", "m1"): 1000, ("error", "m2"): 100}
    assert inputs("attr:tier") == {("gold",): 1000, ("free",): 100, (None,): 200}
    assert inputs("attr:env") == {("prod",): 1000, (None,): 300}
    assert inputs("attr:tier", hidden_projects=None) == {(None,): 1300}
    assert inputs(f"time:{SECOND}") == {(NOW + n * SECOND,): 100 if n else 1000 for n in (0, 10, 20, 30)}
    [[top], [spread]] = filled.totals(RunFilter(), [Grouping(("person",), 1), Grouping(percentiles=True)])
    assert (top.group, spread.duration_ms_percentiles) == (("ann",), (1000, 5000, 5000))
    assert totals(filled, ids=("absent",)).runs == 0
    assert [(t.name, t.calls, t.failures) for t in filled.tool_totals(RunFilter(), 5)] == [("fetch", 2, 1)]


def test_fractions_of_a_micro_add_up_across_runs(store):
    store.write(batch(*(call(f"r{n}", parent=None, tokens=(1, 0)) for n in range(1000))))
    assert totals(store).total_cost_micros == 200


def test_a_call_that_two_runs_report_counts_once_for_the_run_that_names_the_person(store):
    store.write(
        batch(
            call(
                "outer", parent=None, response="x", tokens=(100, 38), seconds=2, attributes={"user.id": "ann"}
            ),
            call("inner", parent=None, response="x", tokens=(100, 37)),
            call("elsewhere", parent=None, response="x", tokens=(100, 37), project="q"),
        )
    )
    once = totals(store, projects=("p",))
    assert (once.runs, once.llm_calls, once.input_tokens, once.output_tokens) == (2, 1, 100, 37)
    by_person = totals(store, "person", projects=("p",))
    assert {group: t.input_tokens for group, t in by_person.items()} == {("ann",): 100, (None,): 0}
    assert totals(store, "model")["m1",].input_tokens == 200
    assert totals(store, ids=("outer",)).output_tokens == 38
    assert sql(store, "SELECT sum(input_tokens) FROM calls").rows == [[200]]


def test_runs_are_found_by_anyone_they_name_and_by_a_call_they_share(store):
    store.write(
        batch(
            span("both", attributes={"user.id": "ann"}),
            call("both", response="x", attributes={"user.id": 'b/ö"b'}),
            call("twin", parent=None, response="x", at=1),
        )
    )
    assert found(store, named_persons=('b/ö"b',)) == found(store, named_persons=("ann",)) == ["both"]
    [shared] = only(store, ids=("twin",)).calls
    assert found(store, twins=(("p", shared.twin_key),)) == ["both", "twin"]


def test_a_twin_that_comes_after_totals_were_taken_is_found(store):
    for run in ("first", "second", "third"):
        store.write(batch(call(run, parent=None, response="x")))
        assert totals(store).llm_calls == 1


def test_sessions_come_latest_first_and_leave_copies_out(filled):
    copy = Declaration("p", "a2", "d", native=False, imported=True, copy_of="a")
    filled.write(batch(span("a2", at=99, attributes={"session.id": "s1"}), copy))
    first, second = filled.sessions(RunFilter(), 5)
    assert (first.session_key, second.session_key, second.last_start_ns) == ("s2", "s1", NOW + 10 * SECOND)
    assert filled.sessions(RunFilter(), 5, Position(first.last_start_ns, "s2", "p")) == [second]
    assert found(filled, copies_of=("a",)) == ["a2"]


def test_a_run_past_the_span_limit_is_refused_and_the_rest_is_kept(open_store):
    store = open_store(max_spans_per_run=10)
    full = [span("big", f"s{n}") for n in range(10)]
    store.write(batch(*full[:6]))
    store.write(batch(*full[4:]))
    store = open_store(max_spans_per_run=10)
    store.write(batch(*full))
    with pytest.raises(PartlyRefused, match="max_spans_per_run") as refusal:
        store.write(batch(span("big", "s10"), span("other")))
    assert refusal.value.spans == 1
    assert [(r.id, r.span_count) for r in store.find(RunFilter(), Page(sort="spans"))[0]] == [
        ("big", 10),
        ("other", 1),
    ]


def test_late_records_bring_a_deleted_run_back_but_not_an_erased_one(open_store):
    store = open_store()
    store.write(batch(span("deleted"), span("erased"), call("erased"), span("erased", project="q")))
    assert store.delete([("p", "deleted")], forever=False) == 1
    assert store.delete([("p", "erased"), ("p", "yet to come")], forever=True) == 2
    assert store.holds_erased_bytes()
    store.compact()
    store = open_store()
    assert not store.holds_erased_bytes()
    store.write(batch(*(span(run, "late") for run in ("deleted", "erased", "yet to come"))))
    assert store.keys(RunFilter()) == [("p", "deleted"), ("q", "erased")]
    assert store.erased([("p", "deleted"), ("p", "erased")]) == {("p", "erased")}


def test_rederiving_changes_the_numbers_and_nothing_else(filled):
    before = filled.load(("p", "a"))[0]
    assert list(filled.rederive(lambda records: derive(records, 10**6)))[-1] == (4, 4)
    after = filled.load(("p", "a"))[0]
    assert (after.total_cost_micros, only(filled, ids=("a",)).total_cost_micros) == (1000, 1000)
    assert (after.created_ns, after.updated_ns, after.user_text) == (
        before.created_ns,
        before.updated_ns,
        before.user_text,
    )
    assert (totals(filled).runs, totals(filled).total_cost_micros, found(filled, pinned=True)) == (
        4,
        1200,
        ["c"],
    )


def test_writes_during_a_compaction_are_all_kept_once(filled):
    stop, sent = threading.Event(), []

    def sender():
        while not stop.is_set() or len(sent) < 5:
            filled.write(batch(span("live"), call("live", f"c{len(sent)}")))
            sent.append(found(filled, ids=("live",)))

    thread = threading.Thread(target=sender)
    thread.start()
    try:
        filled.compact()
        filled.compact()
    finally:
        stop.set()
        thread.join()
    assert only(filled, ids=("live",)).llm_calls == len(sent)
    assert sql(filled, "SELECT count(*) FROM spans").rows == [[9 + 1 + len(sent)]]
    assert filled.load(("p", "a"))[1].spans[0].resource.attributes == {"env": "prod"}
    assert filled.size_bytes() > 0


def test_an_empty_batch_is_harmless(store):
    store.write(Batch())
    assert (found(store), store.projects(), store.sessions(RunFilter(), 5)) == ([], [], [])


def test_sql_reads_the_views(filled):
    filled.write(
        batch(
            Declaration("p", "n", "d", status="ok"),
            span("n", "s", at=40, events=[Event("inner", 5, {"k": 1})]),
            span("n", "t", at=40),
            LooseEvent("p", "n", None, Event("loose", 6, id="e")),
        )
    )
    table = sql(filled, "SELECT id, status, total_cost_micros, user_text FROM runs WHERE id = 'a';")
    assert table.columns == ["id", "status", "total_cost_micros", "user_text"]
    assert table.rows == [["a", "ok", 200, "Où est la STRASSE? 100%"]]
    assert sql(filled, "SELECT name, span_id FROM events ORDER BY time_ns").rows == [
        ["inner", "s"],
        ["loose", None],
    ]
    assert sql(filled, "SELECT session_key, runs, input_tokens FROM sessions ORDER BY 1").rows == [
        ["s1", 2, 1100],
        ["s2", 1, 100],
    ]
    roots = (
        "WITH r AS (SELECT * FROM spans WHERE run_id = 'n') SELECT name FROM r WHERE parent_span_id IS NULL"
    )
    assert sql(filled, roots).rows == [["agent.run"]]
    assert sql(filled, "SELECT (SELECT count(*) FROM spans) - (SELECT sum(span_count) FROM runs)").rows == [
        [0]
    ]
    for view in ("runs", "spans", "events", "sessions", "calls"):
        assert sql(filled, f"SELECT * FROM {view}").rows
        assert sql(filled, f"SELECT * FROM {view}", projects=["it's another"]).rows == []
        assert "STRASSE" not in str(sql(filled, f"SELECT * FROM {view}", hidden=["p"]).rows)
    cut = sql(filled, "SELECT id FROM runs", max_rows=2)
    assert (len(cut.rows), cut.truncated) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM runs",
        "SELECT 1; SELECT 2",
        "SELECT * FROM records",
        "SELECT nothing FROM runs",
        "SELEC",
        "",
    ],
)
def test_sql_refuses_all_else(store, text):
    with pytest.raises(BadInput):
        sql(store, text)


def test_sql_has_a_time_limit(store):
    store.write(batch(*(span("r", f"s{n}", at=n) for n in range(1000))))
    endless = """SELECT max(a.start_ns % 7 + b.start_ns % 5 + c.start_ns % 3 + d.start_ns % 2)
        FROM spans a, spans b, spans c, spans d"""
    with pytest.raises(LimitExceeded, match="sql_timeout_seconds"):
        sql(store, endless, seconds=0.3)


SEARCHES = [
    ("Die Straße", "STRASSE", True),
    ("Die Straße", "die straße", True),
    ("Привет, МИР", "привет, мир", True),
    ("ΟΔΟΣ", "οδος", True),
    ("İstanbul", "İSTANBUL", True),
    ('a.b (c) \\ "d"\ne', 'A.B (c) \\ "D"\ne', True),
    ("axb", "a.b", False),
    ("Die Straße", "Strase", False),
]


def test_a_search_ignores_case_in_any_script_and_knows_no_patterns(store):
    store.write(batch(*(call(str(n), parent=None, said=case[0]) for n, case in enumerate(SEARCHES))))
    for n, (said, sought, found) in enumerate(SEARCHES):
        runs, _ = store.find(RunFilter(text=sought, ids=(str(n),)), Page())
        assert [run.user_text for run in runs] == [said] * found, sought


def test_a_list_can_fetch_only_the_openings_of_long_texts(store):
    said = "é🙂" * 3000
    store.write(batch(call("long", parent=None, said=said), span("silent", at=-1)))
    assert [run.user_text for run in store.find(RunFilter(), Page(openings=True))[0]] == [said[:2000], None]
    assert store.find(RunFilter(), Page())[0][0].user_text == said
