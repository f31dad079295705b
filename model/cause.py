"""Finds where a run went wrong, and the tool call and policy decision that came just before."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from spanreel.model.batch import GENERATED_ROOT_ID, Batch, Span
from spanreel.model.run import Run
from spanreel.model.tree import end_of, has_failed, start_order
from spanreel.model.values import Attributes

DECISION = "policy.decision"

_SPANS_OPENED = 4
"""An outline says that a span has events but not which, so only the nearest few are opened to see."""


class Decision(Struct):
    span_id: str | None
    time_ns: int
    attributes: Attributes

    @property
    def verdict(self) -> str | None:
        return self._text("action", "decision", "policy.action", "policy.decision")

    @property
    def reason(self) -> str | None:
        return self._text("reason", "policy.reason", "rule", "policy.rule")

    def _text(self, *keys: str) -> str | None:
        return next((said for said in map(self.attributes.get, keys) if isinstance(said, str)), None)


class Cause(Struct):
    step: Span
    message: str
    """The step's status or exception message."""
    tool_call: Span | None
    decision: Decision | None


def find_cause(run: Run, outline: Batch, load_span: Callable[[str], Batch]) -> Cause | None:
    """`outline` has no payloads, and `load_span` gives one whole span with its loose events."""
    step = _failing_step(run, outline.spans)
    if step is None:
        return None
    # What wraps other steps fails at its end, after them.
    moment = step.start_ns if step.facts.role in ("llm", "tool") else end_of(step)
    earlier = (s for s in outline.spans if s.facts.role == "tool" and s.start_ns <= moment and s is not step)
    whole = load_span(step.id)
    decisions = [
        decision
        for records in (outline, whole, *map(load_span, _may_hold_decisions(step, outline)))
        for decision in _decisions(records)
        if decision.time_ns <= end_of(step) or decision.span_id == step.id
    ]
    return Cause(
        step,
        _message(whole),
        max(earlier, key=start_order, default=None),
        max(decisions, key=lambda d: (d.time_ns, len(d.attributes)), default=None),
    )


def _failing_step(run: Run, spans: list[Span]) -> Span | None:
    """The span that the evidence names, else the last to fail by itself rather than through a child."""
    named = run.failure_evidence and run.failure_evidence.span_id
    for span in spans:
        if span.id == named and named != GENERATED_ROOT_ID:
            return span
    failed = list(filter(has_failed, spans))
    parents = {span.parent_id for span in failed}
    return max(failed, key=lambda span: (span.id not in parents, end_of(span)), default=None)


def _may_hold_decisions(step: Span, outline: Batch) -> list[str]:
    until = end_of(step)
    latest = [
        (min(end_of(span), until), span.id)
        for span in outline.spans
        if (span.facts.event_count or span.name == DECISION) and span.start_ns <= until
    ]
    latest += [
        (loose.event.time_ns, loose.span_id)
        for loose in outline.events
        if loose.span_id and loose.event.name == DECISION and loose.event.time_ns <= until
    ]
    nearest = dict.fromkeys(id for _, id in sorted(latest, reverse=True) if id != step.id)
    return list(nearest)[:_SPANS_OPENED]


def _decisions(records: Batch) -> Iterator[Decision]:
    for span in records.spans:
        if span.name == DECISION:
            yield Decision(span.id, span.start_ns, span.attributes)
        yield from (Decision(span.id, e.time_ns, e.attributes) for e in span.events if e.name == DECISION)
    for loose in records.events:
        if loose.event.name == DECISION:
            yield Decision(loose.span_id, loose.event.time_ns, loose.event.attributes)


def _message(whole: Batch) -> str:
    events = [*(event for span in whole.spans for event in span.events), *(e.event for e in whole.events)]
    said = [span.status_message for span in whole.spans]
    said += [e.attributes.get(key, "") for key in ("exception.message", "exception.type") for e in events]
    return next((text for text in said if text and isinstance(text, str)), "")
