"""The overview: runs, failures, cost, tokens and latency over time, each leading to the runs behind it."""

import time
from collections import Counter
from collections.abc import Callable

from flask import Blueprint, Response, request

from spanreel.model.batch import MAX_TIME_NS
from spanreel.model.errors import BadInput
from spanreel.model.query import Grouping, Page, RunFilter, Totals
from spanreel.service.runs import Runs
from spanreel.webui import formatting, run_query
from spanreel.webui.charts import Chart, Series, TimeAxis, chart, time_axis
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.links import filtered
from spanreel.webui.long_text import render
from spanreel.webui.pages.layout import needs_store

blueprint = Blueprint("overview", __name__)
blueprint.before_request(needs_store)

_TOP = 8
_ENDS = ("first", "last")
_COLOURS = ("c1", "c2", "c3", "c4", "c5", "c6")


@blueprint.get("/overview")
@requires("agents:read")
def show() -> Response:
    runs = Runs(backend(), caller())
    try:
        where = run_query.run_filter(request.args)
        covered = _covered_seconds(runs, where)
    except BadInput as error:
        return render("overview.html", error.http_status, problem=str(error))
    if covered is None:
        return render("overview.html")
    axis = _axis(*covered)
    bucket = f"time:{axis.step_ns}"
    [overall], by_time, by_tag = runs.totals(
        where,
        [
            Grouping(percentiles=True),
            Grouping((bucket,), percentiles=True),
            Grouping((bucket, "failure_tag")),
        ],
    )
    return render(
        "overview.html",
        overall=overall,
        runs=_runs_chart(axis, by_time, overall),
        failures=_failures_chart(axis, by_tag),
        latency=_latency_chart(axis, by_time, overall),
        bucket_url=_bucket_urls(axis, where),
        usage_url=filtered(".usage", first=covered[0], last=covered[1]),
    )


@blueprint.get("/overview/usage")
@requires("agents:read")
def usage() -> Response:
    """The charts by model, on the page's axis. They read every call, so the page does not wait for them."""
    where = run_query.run_filter(request.args, also=_ENDS)
    axis = _axis(*(run_query.argument(request.args, end, run_query.whole_number) or 0 for end in _ENDS))
    [by_model] = Runs(backend(), caller()).totals(where, [Grouping((f"time:{axis.step_ns}", "model"))])
    return render("parts/usage.html", **_usage_charts(axis, by_model), bucket_url=_bucket_urls(axis, where))


@blueprint.get("/overview/rankings")
@requires("agents:read")
def rankings() -> Response:
    """The lower half of the page, which the browser asks for while it draws the upper."""
    runs, where = Runs(backend(), caller()), run_query.run_filter(request.args)
    [people] = runs.totals(where, [Grouping(("person",), limit=_TOP + 1)])
    return render(
        "parts/rankings.html",
        costliest=[
            run for run in runs.find(where, Page(limit=_TOP, sort="cost", openings=True))[0] if run.cost_picos
        ],
        people=[totals for totals in people if totals.group[0] is not None][:_TOP],
        tools=[tool for tool in runs.tool_totals(where, _TOP) if tool.failures],
    )


def _covered_seconds(runs: Runs, where: RunFilter) -> tuple[int, int] | None:
    """The range asked for, and where that is open, that of the runs."""
    latest, _ = runs.find(where, Page(limit=1))
    if not latest:
        return None
    if where.since_ns is not None:
        first_ns = where.since_ns
        last_ns = where.until_ns - 1 if where.until_ns else max(time.time_ns(), latest[0].start_ns)
    else:
        earliest = runs.find(where, Page(limit=1, descending=False))[0] or latest
        first_ns, last_ns = earliest[0].start_ns, latest[0].start_ns
    return max(first_ns, 0) // 10**9, max(last_ns, 0) // 10**9


def _axis(first_second: int, last_second: int) -> TimeAxis:
    return time_axis(*(min(second * 10**9, MAX_TIME_NS) for second in (first_second, last_second)))


def _bucket_urls(axis: TimeAxis, where: RunFilter) -> Callable[..., str]:
    return lambda start, **also: filtered("run_list.show", **_bounds(axis, where, start), **also)


def _bounds(axis: TimeAxis, where: RunFilter, start_ns: int) -> dict[str, str]:
    """A bucket's range, less what the page's own range cuts off it."""
    end_ns = start_ns + axis.step_ns
    times = {"since": max(start_ns, where.since_ns or 0), "until": min(end_ns, where.until_ns or end_ns)}
    return {name: formatting.iso(ns, "auto") for name, ns in times.items()}


def _over_time(groups: list[Totals], measure: Callable[[Totals], int]) -> Counter[int]:
    values: Counter[int] = Counter()
    for totals in groups:
        values[int(totals.group[0] or 0)] += measure(totals)
    return values


def _runs_chart(axis: TimeAxis, by_time: list[Totals], overall: Totals) -> Chart:
    failed = _over_time(by_time, lambda totals: totals.failed_runs)
    others = _over_time(by_time, lambda totals: totals.runs - totals.failed_runs)
    failed_url = None if "status" in request.args else filtered("run_list.show", status="failed")
    series = [
        Series("Failed", "failed", failed, failed_url, formatting.count(overall.failed_runs)),
        Series("Not failed", "calm", others, None, formatting.count(overall.runs - overall.failed_runs)),
    ]
    return chart(axis, series, formatting.count, formatting.compact)


def _failures_chart(axis: TimeAxis, by_tag: list[Totals]) -> Chart:
    groups = _split([totals for totals in by_tag if totals.failed_runs], lambda totals: totals.failed_runs)
    series = []
    for tag, colour, members in groups:
        values = _over_time(members, lambda totals: totals.failed_runs)
        url = tag and filtered("run_list.show", failure_tag=tag, status="failed")
        name = tag or _nameless(members, "No tag")
        series.append(Series(name, colour, values, url, formatting.count(values.total())))
    return chart(axis, series, formatting.count, formatting.compact)


def _latency_chart(axis: TimeAxis, by_time: list[Totals], overall: Totals) -> Chart:
    series = []
    for index, (name, ms) in enumerate(
        zip(("p50", "p95", "p99"), overall.duration_ms_percentiles, strict=False)
    ):
        values = {int(t.group[0] or 0): t.duration_ms_percentiles[index] for t in by_time if t.runs}
        url = filtered("run_list.show", min_duration_ms=ms, sort="duration")
        series.append(Series(name, _COLOURS[index], values, url, formatting.duration(ms)))
    return chart(axis, series, formatting.duration, formatting.duration, stacked=False)


def _usage_charts(axis: TimeAxis, by_model: list[Totals]) -> dict[str, Chart]:
    """A model has one colour in both."""
    currency = backend().currency

    def money(picos: int) -> str:
        return formatting.money(picos, currency)

    def round_money(picos: float) -> str:
        return formatting.in_currency(f"{picos / 1e12:,.12f}".rstrip("0").rstrip("."), currency)

    def tokens(totals: Totals) -> int:
        return totals.input_tokens + totals.output_tokens

    used = [totals for totals in by_model if tokens(totals) or totals.cost_picos]
    cost_series, token_series = [], []
    for model, colour, members in _split(used, lambda totals: totals.cost_picos + tokens(totals)):
        name = model or _nameless(members, "No model named")
        url = model and filtered("run_list.show", model=model, sort="cost")
        costs, counts = _over_time(members, lambda totals: totals.cost_picos), _over_time(members, tokens)
        unpriced = sum(totals.unpriced_calls for totals in members)
        total = [money(costs.total())] * bool(costs.total() or not unpriced)
        total += [f"{unpriced:,} unpriced"] * bool(unpriced)
        cost_series.append(Series(name, colour, costs, url, " + ".join(total)))
        token_series.append(Series(name, colour, counts, url, formatting.count(counts.total())))
    return {
        "cost": chart(axis, cost_series, money, round_money),
        "tokens": chart(axis, token_series, formatting.count, formatting.compact),
    }


def _split(
    groups: list[Totals], weight: Callable[[Totals], int]
) -> list[tuple[str | None, str, list[Totals]]]:
    """The heaviest values of the second dimension, each with its colour and groups; then all the others."""
    weights: Counter[str] = Counter()
    for totals in groups:
        if totals.group[1]:
            weights[str(totals.group[1])] += weight(totals)
    colours = dict(zip((name for name, _ in weights.most_common()), _COLOURS, strict=False))
    members: dict[str | None, list[Totals]] = {name: [] for name in colours}
    for totals in groups:
        members.setdefault(str(totals.group[1]) if totals.group[1] in colours else None, []).append(totals)
    return [(name, colours.get(name or "", "rest"), found) for name, found in members.items()]


def _nameless(members: list[Totals], alone: str) -> str:
    return "All others" if any(totals.group[1] for totals in members) else alone
