"""Lays a run's spans out as the rows of a waterfall, from their outline alone."""

import msgspec
from markupsafe import Markup
from msgspec import Struct

from spanreel.model.batch import Batch, Span
from spanreel.model.printable import printable
from spanreel.model.run import Run
from spanreel.model.tree import end_of, has_failed, walk
from spanreel.webui.charts import round_step
from spanreel.webui.formatting import duration, money

_NAME_CHARACTERS = 200
_MARKS_PER_ROW = 50


class Row(Struct, gc=False, array_like=True):
    """`static/waterfall.js` reads these fields by position."""

    id: str
    name: str
    detail: str
    depth: int
    role: str
    state: str
    start_ms: float
    """From the start of the run."""
    length_ms: float
    duration: str
    events: int
    tokens: str = ""
    cost: str = ""
    gaps: str = ""
    """What the cost leaves out."""
    marks: list[tuple[float, str]] = []
    """The events that arrived on their own. The outline has no times for those inside a span."""


class Waterfall(Struct):
    rows: list[Row]
    start_ns: int
    length_ms: float

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = round_step(self.length_ms / 4)
        # A label needs room after its tick.
        times = [step * n for n in range(4) if step * n <= 0.8 * self.length_ms]
        return [(ms, duration(ms) if ms else "0") for ms in times]

    @property
    def json(self) -> Markup:
        """Safe inside a script element, which only a `<` could end."""
        return Markup(msgspec.json.encode(self.rows).replace(b"<", b"\\u003c").decode())


def state_of(span: Span) -> str:
    if has_failed(span):
        return "failed"
    return "paused" if span.facts.paused else "open" if span.end_ns is None else ""


def label(text: str) -> str:
    return printable(text if len(text) <= _NAME_CHARACTERS else f"{text[:_NAME_CHARACTERS]}…")


def lay_out(run: Run, outline: Batch, currency: str | None) -> Waterfall:
    walked = walk(outline.spans)
    start_ns = min((span.start_ns for span in outline.spans if span.start_ns), default=0)
    end_ns = max(map(end_of, outline.spans), default=0)
    rows = [_row(span, depth, start_ns, end_ns) for span, depth in walked]
    by_id = {row.id: row for row in rows} if outline.events else {}
    for loose in outline.events:
        if row := by_id.get(loose.span_id or ""):
            row.events += 1
            if len(row.marks) < _MARKS_PER_ROW:
                row.marks.append(((loose.event.time_ns - start_ns) / 1e6, label(loose.event.name)))
    _add_usage(rows, run, currency)
    return Waterfall(rows, start_ns, (end_ns - start_ns) / 1e6)


def _row(span: Span, depth: int, start_ns: int, end_ns: int) -> Row:
    facts, name = span.facts, label(span.name)
    role = facts.role
    detail = facts.request_model or facts.model if role == "llm" else role == "tool" and facts.tool_name
    offset = span.start_ns - start_ns if span.start_ns else 0
    lasted = span.duration_ns
    return Row(
        span.id,
        name,
        label(detail) if detail and detail not in name else "",
        depth,
        role,
        state_of(span),
        offset / 1e6,
        (end_ns - start_ns - offset if lasted is None else lasted) / 1e6,
        "no end" if lasted is None else duration(lasted / 1e6),
        facts.event_count,
    )


def _add_usage(rows: list[Row], run: Run, currency: str | None) -> None:
    """Each row gets the counted calls at and below it, so that the rows agree with the run's totals."""
    own: dict[str | None, tuple[int, int, int]] = {}
    for call in run.calls:
        # What a sender declared beyond its spans is the root's.
        span_id = call.span_id or (rows[0].id if rows else None)
        usage = call.input_tokens + call.output_tokens, call.cost_picos, call.unpriced_calls
        own[span_id] = _sum(usage, own.get(span_id))
    below: dict[int, tuple[int, int, int]] = {}
    for row in reversed(rows):
        mine, children = own.get(row.id), below.pop(row.depth + 1, None)
        if total := _sum(mine, children) if mine else children:
            tokens, picos, unpriced = total
            below[row.depth] = _sum(total, below.get(row.depth))
            row.tokens = f"{tokens:,}" if tokens else ""
            row.cost = money(picos, currency) if picos or (tokens and not unpriced) else ""
            row.gaps = "unpriced" if unpriced else "" if tokens or picos else "no usage"


def _sum(a: tuple[int, int, int], b: tuple[int, int, int] | None) -> tuple[int, int, int]:
    return (a[0] + b[0], a[1] + b[1], a[2] + b[2]) if b else a
