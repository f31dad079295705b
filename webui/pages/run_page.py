"""One run: its totals, its cause of failure, its waterfall, and the panel that shows one span."""

import math
import time
from contextlib import suppress
from functools import cache, cached_property

from flask import Blueprint, Response, redirect, request
from msgspec import Struct
from msgspec.structs import asdict
from werkzeug.wrappers import Response as BaseResponse

from spanreel.model.batch import GENERATED_ROOT_ID, Batch, Event, RunKey, Span
from spanreel.model.cause import find_cause
from spanreel.model.errors import NotFound
from spanreel.model.messages import Conversation, ToolIO, conversation, tool_io
from spanreel.model.run import Run
from spanreel.model.tree import with_generated_root
from spanreel.service.runs import Runs
from spanreel.webui import run_query
from spanreel.webui.api.runs import AnnotationRequest
from spanreel.webui.exchange import json_response, project_argument
from spanreel.webui.forms import lines, typed
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.links import here, run_url
from spanreel.webui.long_text import render
from spanreel.webui.pages.layout import needs_store
from spanreel.webui.waterfall import label, lay_out, state_of

blueprint = Blueprint("run_page", __name__)
blueprint.before_request(needs_store)

MOST_RECORDS_AT_ONCE = 1000
_MOST_MARKED_SPANS = 20
_MOST_MARKS = 50


class Panel(Struct, dict=True):
    span: Span
    state: str
    events: list[Event]
    conversation: Conversation | None
    tool: ToolIO | None

    @cached_property
    def tool_names(self) -> dict[str, str]:
        """By call id, since a result seldom says which tool it is from."""
        messages = self.conversation.input + self.conversation.output if self.conversation else []
        return {part.call_id: part.name for m in messages for part in m.parts if part.call_id and part.name}


def _panel(records: Batch) -> Panel:
    [span] = records.spans
    is_tool = span.facts.role == "tool"
    return Panel(
        span,
        state_of(span),
        sorted([*span.events, *(loose.event for loose in records.events)], key=lambda event: event.time_ns),
        None if is_tool else conversation(span, records.events),
        tool_io(span, records.events) if is_tool else None,
    )


def _generated_root(outline: Batch) -> Batch:
    return Batch(
        spans=[span for span in outline.spans if span.id == GENERATED_ROOT_ID],
        events=[loose for loose in outline.events if loose.span_id == GENERATED_ROOT_ID],
    )


def _resolved(run_id: str) -> tuple[Runs, RunKey]:
    runs, project_id = Runs(backend(), caller()), project_argument()
    if project_id and caller().covers(project_id) and request.method == "GET":
        # Reading it says just as well whether it exists.
        return runs, (project_id, run_id)
    return runs, runs.resolve(run_id, project_id)


@blueprint.get("/replay/<run_id>")
@requires("agents:read")
def show(run_id: str) -> Response:
    """A large run gets only what its summary says, and the browser asks for the page again with `steps`."""
    if "steps" in request.args or "whole" in request.args:
        return _with_steps(*_resolved(run_id))
    runs, seen = Runs(backend(), caller()), request.headers.get("X-Seen-Version")
    run = runs.summary(run_id, project_argument())
    if seen == _version(run):
        return Response(status=204)
    if seen is None and run.span_count + run.event_count > MOST_RECORDS_AT_ONCE:
        return render("run.html", run=run, version=_version(run), steps_url=here(steps=1))
    return _with_steps(runs, run.key)


def _version(run: Run) -> str:
    return f"{run.updated_ns} {run.span_count} {run.status_at(time.time_ns()) == 'running'}"


def _with_steps(runs: Runs, key: RunKey) -> Response:
    run, outline = runs.load(key, payloads=False)
    outline = with_generated_root(outline)

    @cache
    def whole(span_id: str) -> Batch:
        records = runs.span(key, span_id)
        return _generated_root(outline) if span_id == GENERATED_ROOT_ID and not records.spans else records

    waterfall = lay_out(run, outline, backend().currency)
    cause = find_cause(run, outline, whole) if run.failed or run.failure_tag else None
    ids = dict.fromkeys(row.id for row in waterfall.rows)
    wanted = (request.args.get("span"), cause and cause.step.id, next(iter(ids), None))
    selected = next((span_id for span_id in wanted if span_id in ids), None)
    return render(
        "run.html",
        run=run,
        outline=outline,
        waterfall=waterfall,
        cause=cause,
        version=_version(run),
        panel=_panel(whole(selected)) if selected else None,
        lost_span=bool(wanted[0]) and wanted[0] not in ids,
        stray_events=sum(loose.span_id not in ids for loose in outline.events),
    )


@blueprint.get("/run")
@requires("agents:read")
def by_query() -> Response:
    return show(request.args["id"])


@blueprint.get("/run/span")
@requires("agents:read")
def span_panel() -> Response:
    runs, key = _resolved(request.args["id"])
    records = runs.span(key, request.args["span"])
    if not records.spans and request.args["span"] == GENERATED_ROOT_ID:
        records = _generated_root(with_generated_root(runs.load(key, payloads=False)[1]))
    if not records.spans:
        raise NotFound("That run has no such span any more. Reload the page.")
    return render("parts/span.html", panel=_panel(records))


@blueprint.get("/run/marks")
@requires("agents:read")
def marks() -> Response:
    """When the events inside some spans happened, in ms from each span's start. Outlines don't say."""
    runs, key = _resolved(request.args["id"])
    return json_response(
        [
            [span.id, [((e.time_ns - span.start_ns) / 1e6, label(e.name)) for e in span.events[:_MOST_MARKS]]]
            for span_id in request.args.getlist("span")[:_MOST_MARKED_SPANS]
            for span in runs.span(key, span_id).spans
        ]
    )


@blueprint.get("/run/events")
@requires("agents:read")
def stray_events() -> Response:
    """The events that belong to the run alone, or to a span that has not arrived."""
    runs, key = _resolved(request.args["id"])
    run, records = runs.load(key)
    ids = {span.id for span in with_generated_root(records).spans}
    events = sorted((e.event for e in records.events if e.span_id not in ids), key=lambda e: e.time_ns)
    return render("parts/events.html", events=events, since_ns=run.start_ns)


def _score(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise ValueError("a number")


@blueprint.post("/run/annotations")
@requires("traces:write")
def annotate() -> BaseResponse:
    runs, key = _resolved(request.args["id"])
    form, span_id = request.form, request.args.get("span")
    fields = {
        "label": form.get("label", "").strip(),
        "note": lines("note").strip(),
        "score": run_query.argument(form, "score", _score),
        "span_id": span_id if "on_span" in form else None,
    }
    runs.annotate(key, **asdict(typed(fields, AnnotationRequest)))
    return redirect(f"{run_url(*key, span_id)}#annotations", 303)
