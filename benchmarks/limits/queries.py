"""The limits on queries, imported files, comparisons and pages."""

import html
import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.limits.case import case, takes
from benchmarks.limits.rig import (
    MIB,
    NOON_NS,
    OTLP,
    accepted,
    answered,
    bare_span,
    command,
    in_request,
    pipeline,
    prose,
    record,
    refused,
    same,
    scalar,
    serving,
    span_count,
    spans_of,
)
from tests.proto.otlp_bodies import span, traces

_ENDLESS = f"SELECT sum(hash(range)) FROM range({10**15})"
_SMALL_REQUESTS = {"limits": {"max_request_bytes": 4 * MIB}}


def _sql(server, query):
    return server.http.post("/api/v1/sql", json={"query": query})


def _page(server, url):
    with takes():
        return answered(server.http.get(html.unescape(url)), 200).text


def _turn(server, run, text):
    said = {"spanreel.turn.user_text": text, "spanreel.turn.response": text}
    record(server, run, {"name": "agent.run", "span_id": "s", "duration_ms": 1, "attributes": said})


def _steps(server, run, names):
    steps = ({"name": name, "start_ns": NOON_NS + n, "duration_ms": 0} for n, name in enumerate(names))
    record(server, run, *steps)


def _compared(server, left, right):
    return server.post("/compare", {"left_trace_id": left, "right_trace_id": right})


def _imported(server, content):
    Path("file.json").write_bytes(content)
    return command(server, "replay", "import", "file.json")


@case("A page of a list")
def list_page():
    with serving() as server:
        accepted(server, OTLP, in_request(b"".join(bare_span(run, 1) for run in range(1, 1501))))
        first = server.http.get("/api/v1/runs?limit=1000")
        runs = first.json() + server.http.get(first.links["next"]["url"]).json()
        same((len(first.json()), len({run["id"] for run in runs})), (1000, 1500))
        for path in ("runs", "sessions", "agent-session-replays"):
            with takes():
                answered(server.http.get(f"/api/v1/{path}?limit={10**9}"), 400, 413, saying="000")


@case("A search text")
def search_text():
    with serving() as server:
        _turn(server, "r", prose(1000))
        for deep in (False, True):
            same(len(server.get("/runs", q=prose(1000), deep=deep)), 1)
        with takes():
            answered(server.http.get("/api/v1/runs", params={"q": "a" * 60_000}), 400, 413, saying="1000")


@case("`user_text` and `response_text` in a list", mb=600)
def listed_texts():
    with serving() as server:
        for run, text in (("short", prose(200)), ("long", prose(8 * MIB))):
            _turn(server, run, text)
            with takes():
                [listed] = server.get("/runs", id=run)
            whole = server.get(f"/runs/{run}")["run"]
            for name in ("user_text", "response_text"):
                same((listed[name], whole[name]), (text if run == "short" else f"{text[:199]}…", text))


@case("An annotation's label; note")
def annotation():
    most, path = {"label": "é" * 200, "note": "é" * 100_000}, "/api/v1/runs/r/annotations"
    with serving() as server:
        record(server, "r")
        accepted(server, path, most)
        for name, text in most.items():
            refused(server, path, {name: "a" * 32 * MIB}, str(len(text)))
        same([{name: each[name] for name in most} for each in server.get("/runs/r/annotations")], [most])


@case("A SQL answer", mb=1000, seconds=30)
def sql_answer():
    with serving() as server:
        for rows, size, least, most in (
            (10_000, 1, 10_000, 10_000),
            (10**12, 1, 10_000, 10_000),
            (63, MIB, 63, 63),
            (10**6, 20_000, 3300, 3356),
            (24, 8 * MIB, 7, 8),
        ):
            with takes(most=5):
                answer = answered(_sql(server, f"SELECT repeat('a', {size}) FROM range({rows})"), 200).json()
            assert least <= len(answer["rows"]) <= most, (rows, len(answer["rows"]))
            same((answer["truncated"], answer["rows"][-1]), (rows > most, ["a" * size]))


@case("A SQL query", seconds=30)
def sql_time():
    def timed(rows):
        began = time.monotonic()
        same(scalar(server, f"SELECT count(*) FROM range({rows}) WHERE md5(range::TEXT) > ''"), rows)
        return time.monotonic() - began

    with serving() as server:
        timed(1)
        timed(int(2_000_000 * 6 / timed(2_000_000)))
        with takes(10, 11):
            answered(_sql(server, _ENDLESS), 400, 413, saying="sql_timeout_seconds")
        record(server, "r")


@case("SQL on ClickHouse", mb=5000, seconds=60)
def clickhouse_sql():
    config = pipeline("clickhouse", clickhouse={"url": "chdb:clickhouse"})
    with serving(config | {"limits": {"sql_timeout_seconds": 60}}) as server:
        for query, under, over, saying in (
            (lambda n: f"SELECT length('{'a' * n}')", 256 * 1024 - 20, 32 * MIB, "256 KiB"),
            (lambda n: f"SELECT repeat('a', 1000000) FROM numbers({n})", 60, 1000, "64 MiB"),
            (lambda n: f"SELECT length(groupArray(number)) FROM numbers({n})", 130_000_000, 10**11, "memory"),
        ):
            same(answered(_sql(server, query(under)), 200).json()["truncated"], False)
            with takes(most=15):
                answered(_sql(server, query(over)), 400, 413, saying=saying)


@case("A query at the moment that a compaction ends", mb=600, seconds=30)
def compaction_end():
    with serving() as server, ThreadPoolExecutor() as pool:
        accepted(server, OTLP, in_request(b"".join(spans_of(run, 100) for run in range(1, 101))))
        compaction = pool.submit(server.post, "/compact")
        while not compaction.done():
            same(scalar(server, "SELECT count(*) FROM runs"), 100)
        compaction.result()

        endless = pool.submit(_sql, server, _ENDLESS)
        time.sleep(0.5)
        with takes(0.5, 4):
            compaction = pool.submit(server.post, "/compact")
            while not compaction.done():
                same((span_count(server), server.get("/runs", q="absent", deep=True)), (10_000, []))
            compaction.result()
            answered(endless.result(), 503, saying="compaction")


@case("One trace.v1 run in an imported file", mb=1000, seconds=30, note="max_request_bytes is 4 MiB")
def imported_run():
    def bundle(run, spans):
        step = {"trace_id": run, "start_ns": NOON_NS, "attributes": {"text": prose(MIB - 1000)}}
        head = {"schema_version": "trace.v1", "run": {"id": run}}
        return json.dumps(head | {"spans": [step | {"id": f"s{n}"} for n in range(spans)]}).encode()

    with serving(_SMALL_REQUESTS) as server:
        same(_imported(server, bundle("under", 64)).returncode, 0)
        same(server.get("/runs/under/spans/s63")["span"]["attributes"]["text"], prose(MIB - 1000))
        far = bundle("small", 1) + b"\n" + bundle("over", 512)
        with takes(most=8):
            said = _imported(server, far).stderr
        assert "ine 2" in said and "max_request_bytes" in said, said
        same([run["id"] for run in server.get("/runs")], ["under"])


@case("OTLP spans in a file before their `resource` or `scope`", mb=1000, seconds=45)
def late_resource():
    def file(run, spans):
        one = json.loads(traces(span({"text": prose(MIB - 1000)}), encoding="json"))
        [step] = one["resourceSpans"][0]["scopeSpans"][0]["spans"]
        steps = [step | {"traceId": f"{run:032x}", "spanId": f"{n + 1:016x}"} for n in range(spans)]
        resource = {"attributes": [{"key": "project.id", "value": {"stringValue": "late"}}]}
        return json.dumps(
            {"resourceSpans": [{"scopeSpans": [{"spans": steps}], "resource": resource}]}
        ).encode()

    with serving() as server:
        same(_imported(server, file(1, 63)).returncode, 0)
        said = _imported(server, file(2, 256)).stderr
        assert "max_request_bytes" in said, said
        same([(run["project_id"], run["span_count"]) for run in server.get("/runs")], [("late", 63)])


@case("Steps or words that a comparison aligns at a time", mb=800, seconds=45)
def alignment():
    def paired(left, right):
        """How many steps are paired, in an alignment that has each step once and in order."""
        runs = [f"{side}{len(left)}" for side in ("left", "right")]
        for run, names in zip(runs, (left, right), strict=True):
            _steps(server, run, names)
        with takes(most=10):
            rows = _compared(server, *runs)["alignment"][1:]
        for side, names in (("left_span_id", left), ("right_span_id", right)):
            same([row["step"].partition("#")[0] for row in rows if row[side]], names)
        return sum(bool(row["left_span_id"] and row["right_span_id"]) for row in rows)

    with serving() as server:
        names = [f"step {n}" for n in range(8190)]
        same(paired(names, names[3000:] + names[:3000]), 5190)
        assert paired(*(random.Random(seed).choices(names[:50], k=50_000) for seed in (1, 2)))


@case("A word diff", mb=600, seconds=30)
def word_diff():
    def kinds(words):
        texts = [
            " ".join(f"{side if n % 100 == 0 else 'w'}{n % 1000:03}" for n in range(words)) for side in "ab"
        ]
        for run, text in zip(("left", "right"), texts, strict=True):
            tool = {"gen_ai.tool.name": "read", "gen_ai.tool.call.result": text}
            record(server, run, {"span_id": "s", "name": "tool.call", "duration_ms": 1, "attributes": tool})
        with takes(most=4):
            [change] = _compared(server, "left", "right")["first_divergence"]["changes"]
        for text, other in zip(texts, ("added", "removed"), strict=True):
            same("".join(piece["text"] for piece in change["diff"] if piece["kind"] != other), text)
        return [piece["kind"] for piece in change["diff"] if piece["kind"] != "same"]

    with serving() as server:
        same(kinds(20_000), ["removed", "added"] * 200)
        same(kinds(1_000_000), ["removed", "added"])


@case("A value in the viewer", mb=600)
def viewer_value():
    with serving() as server:
        for length, shown in (
            (400, [400, 400]),
            (1200, [1200, 400]),
            (50_000, [1200, 400]),
            (16 * MIB, [1200, 400]),
        ):
            text = "x" * length
            tool = {"gen_ai.tool.name": "read", "gen_ai.tool.call.result": text}
            record(server, "r", {"span_id": "s", "name": "tool.call", "attributes": tool})
            page = _page(server, "/run/span?id=r&span=s")
            values = re.findall(r">(x+)(?:<span hidden[^>]*>(x+))?", page)
            hidden = [length - size if length <= 50_000 else 0 for size in shown]
            same([tuple(map(len, value)) for value in values], list(zip(shown, hidden, strict=True)))
        assert len(page) < 20_000
        same(_page(server, re.search(r'href="([^"]*whole=[^"]*)"', page)[1]), text)


@case("Rows of a comparison; a span's events", mb=600, seconds=30)
def paged_rows():
    def shown(url, more):
        """The numbers on a page, and on the one that it leads to. Step 0 heads every comparison."""
        page = _page(server, url)
        numbers = sorted(set(map(int, re.findall(r"item-([1-9]\d*)", page))))
        return [numbers, *(shown(link[1], "$^") if (link := re.search(more, page)) else [])]

    with serving() as server:
        _steps(server, "none", [])
        for count, pages in ((299, [range(1, 299)]), (10_000, [range(1, 299), range(299, 599)])):
            _steps(server, f"r{count}", [f"item-{n}" for n in range(count)])
            found = shown(
                f"/compare?left=none&right=r{count}", r'(?:href|data-next)="([^"]*from=[1-9][^"]*)"'
            )
            same(found, list(map(list, pages)))
        for count, pages in ((200, [range(1, 200)]), (50_000, [range(1, 200), range(200, 400)])):
            events = [{"name": f"item-{n}", "timestamp_ns": NOON_NS + n} for n in range(count)]
            record(server, "events", {"span_id": "s", "events": events})
            same(shown("/run/span?id=events&span=s", r'data-next="([^"]*)"'), list(map(list, pages)))


@case("A running run's page refreshes itself", mb=800, seconds=30)
def live_page():
    with serving() as server:
        for count, live in ((4998, True), (50_000, False)):
            record(server, f"r{count}", *[{"name": "step"}] * count, status="running")
            with takes(most=5):
                page = answered(server.http.get(f"/replay/r{count}"), 200).text
            same(bool(re.search(r'id="summary"[^>]* data-live', page)), live)


@case("Series in an overview chart")
def chart_series():
    def call(number):
        usage = {"gen_ai.request.model": f"model-{number}", "gen_ai.usage.input_tokens": 1}
        return {"name": "chat", "duration_ms": 1, "attributes": usage | {"gen_ai.operation.name": "chat"}}

    with serving() as server:
        for count in (6, 906):
            record(server, f"r{count}", *map(call, range(count)), project_id=f"p{count}")
            page = _page(server, f"/overview?project_id=p{count}")
            page = _page(server, re.search(r'"(/overview/usage[^"]*)"', page)[1])
            legends = re.findall(r'<ul class="legend".*?</ul>', page, re.S)
            [*_, tokens] = [re.sub(r"(<.*?>|\s)+", " ", each) for each in legends if "model-" in each]
            same((len(re.findall(r"model-\d+ 1 ", tokens)), "All others 900 " in tokens), (6, count > 6))


@case("A text in `runs show` and `runs compare`", mb=600, seconds=30)
def terminal_text():
    with serving() as server:
        _turn(server, "other", "Other")
        for run, length in (("under", 2000), ("over", 2_002_000)):
            _turn(server, run, text := "a" * length)
            for arguments in (("show", run), ("compare", "other", run)):
                printed = command(server, "runs", *arguments).stdout
                assert printed.count("a") >= 2000 and len(printed) < 12_000, (arguments, len(printed))
                same((arguments, "more characters" in printed), (arguments, run == "over"))
                assert text in command(server, "runs", *arguments, "--json").stdout
