"""Shapes a batch for other tools: what Spanreel found becomes attributes, and log records a signal apart."""

from typing import Literal

from msgspec.structs import replace

from spanreel.model.batch import Batch
from spanreel.model.facts import PICOS_PER_MICRO, Facts
from spanreel.model.values import Attributes
from spanreel.proto.otlp import encode_logs, encode_traces

Signal = Literal["traces", "logs"]

ENCODERS = {"traces": encode_traces, "logs": encode_logs}

# No convention reads these names, so a Spanreel that receives them still prices and tags by itself, once.
COST = "spanreel.cost.micros"
SUBTOTAL = "spanreel.cost.subtotal_micros"
"""An agent's usage repeats that of its calls, so its price is kept apart from theirs."""
TAG = "spanreel.evidence.tag"
RULE = "spanreel.evidence.rule"


def with_findings(batch: Batch) -> Batch:
    """A new batch, which shares the records that have none."""
    spans = [
        replace(span, attributes=_found(span.attributes, span.facts)) if _any(span.facts) else span
        for span in batch.spans
    ]
    events = [
        replace(loose, event=replace(loose.event, attributes=_found(loose.event.attributes, loose.facts)))
        if _any(loose.facts)
        else loose
        for loose in batch.events
    ]
    return replace(batch, spans=spans, events=events)


def _any(facts: Facts) -> bool:
    return facts.cost_picos is not None or facts.evidence is not None


def _found(attributes: Attributes, facts: Facts) -> Attributes:
    attributes = attributes.copy()
    if facts.cost_picos is not None:
        attributes[COST if facts.role == "llm" else SUBTOTAL] = facts.cost_picos / PICOS_PER_MICRO
    if facts.evidence:
        attributes[TAG], attributes[RULE] = facts.evidence.tag, facts.evidence.rule
    return attributes


def by_signal(batch: Batch) -> dict[Signal, Batch]:
    """Loose events are log records, except those of a native trace, which show best on its spans."""
    traces, logs = batch, Batch()
    if batch.events:
        native = {(each.project_id, each.run_id) for each in batch.declarations if each.native}
        native &= Batch(batch.spans).run_keys()
        traces = replace(batch, events=[])
        for loose in batch.events:
            (traces if (loose.project_id, loose.run_id) in native else logs).events.append(loose)
    parts: dict[Signal, Batch] = {"traces": traces, "logs": logs}
    return {signal: part for signal, part in parts.items() if part}
