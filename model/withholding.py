"""Copies of records and runs without content. Only what is known to be safe is kept."""

import re
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import fields, replace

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
    Span,
)
from spanreel.model.conventions.convention import name_of, parse_object
from spanreel.model.facts import SAFE_FACTS, Facts, Usage
from spanreel.model.run import SAFE_RUN_FIELDS, Run
from spanreel.model.safe_attributes import (
    FILTERABLE_NUMBERS,
    LABELS,
    METADATA,
    NUMBERS,
    RAW_RESPONSES,
    USAGE_DOCUMENTS,
)
from spanreel.model.values import Attributes, Value

WITHHELD_ATTRIBUTE = "spanreel.content_withheld"


_SAFE_FIELDS: dict[type, list[str] | tuple[str, ...]] = {
    kind: names.split()
    for kind, names in {
        Span: "project_id run_id id parent_id name start_ns end_ns status kind flags "
        "dropped_attributes dropped_events dropped_links",
        Event: "time_ns id severity dropped_attributes",
        Link: "run_id span_id flags dropped_attributes",
        Resource: "schema_url dropped_attributes",
        Scope: "name version schema_url dropped_attributes",
        LooseEvent: "project_id run_id span_id position",
        Artifact: "project_id run_id id mime_type size sha256 created_ns",
        Declaration: "project_id run_id id native name status failure_tag task_id task_fingerprint "
        "source_session_id agent_name model session_key person_id input_tokens output_tokens total_tokens "
        "cache_read_tokens cache_write_tokens reasoning_tokens total_cost_micros start_ns end_ns duration_ms "
        "imported copy_of",
        Annotation: "project_id run_id id created_ns label score span_id author",
        Pin: "project_id run_id pinned",
    }.items()
} | {Facts: SAFE_FACTS, Run: SAFE_RUN_FIELDS}
_UNSAFE_FIELDS = {
    kind: [field for field in fields(kind) if field.name not in safe] for kind, safe in _SAFE_FIELDS.items()
}

_MAX_LABEL_LENGTH = 256
_NUMBER = re.compile(r"-?\d{1,20}(?:\.\d{1,20})?(?:e[+-]?\d{1,3})?", re.A)
_IDENTIFIER = re.compile(r"[\w.:/-]{1,128}", re.A)


def is_safe_attribute(key: str) -> bool:
    """Whether a caller who may not see content may still filter or group by this attribute."""
    return key in LABELS or key in FILTERABLE_NUMBERS


def withhold(batch: Batch) -> Batch:
    origins: dict[int, Any] = {}

    def shared_parts(record: Span | LooseEvent) -> dict[str, Any]:
        for part in (record.resource, record.scope):
            if id(part) not in origins:
                origins[id(part)] = _stripped(part, record.facts)
        return {"resource": origins[id(record.resource)], "scope": origins[id(record.scope)]}

    return Batch(
        spans=[_span(span, shared_parts(span)) for span in batch.spans],
        events=[
            _copy(
                loose,
                event=_event(loose.event, loose.facts),
                facts=_facts(loose.facts),
                **shared_parts(loose),
            )
            for loose in batch.events
        ],
        artifacts=[_stripped(artifact, Facts(), path="") for artifact in batch.artifacts],
        declarations=[_stripped(each, each.facts, facts=_facts(each.facts)) for each in batch.declarations],
        annotations=list(map(_copy, batch.annotations)),
        pins=list(map(_copy, batch.pins)),
    )


def withhold_run(run: Run) -> Run:
    return _stripped(run, run, content_withheld=True)


def _span(span: Span, shared_parts: dict[str, Any]) -> Span:
    facts = span.facts
    events = [_event(event, facts) for event in span.events]
    links = [_stripped(link, facts) for link in span.links]
    copy = _stripped(span, facts, events=events, links=links, facts=_facts(facts), **shared_parts)
    if facts.role == "llm" and not RAW_RESPONSES.isdisjoint(span.attributes):
        copy.attributes |= _read_from_response(facts)
    copy.attributes[WITHHELD_ATTRIBUTE] = True
    return copy


def _read_from_response(facts: Facts) -> Attributes:
    """Restates what may be lost with a raw response, so that an export of the span gives the same numbers."""
    usage = facts.usage or Usage()
    restated = {
        "gen_ai.response.id": facts.response_id,
        "gen_ai.response.model": facts.model,
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
    }
    return {key: value for key, value in restated.items() if value}


def _event(event: Event, facts: Facts) -> Event:
    """Logging bridges put the message itself where the name belongs."""
    return _stripped(event, facts, name=event.name if _IDENTIFIER.fullmatch(event.name) else "event")


def _facts(facts: Facts) -> Facts:
    return _copy(facts, content_withheld=True)


def _copy[S: Struct](struct: S, **changes: Any) -> S:
    """Any field that is neither listed as safe nor among the changes goes back to its default."""
    for field in _UNSAFE_FIELDS[type(struct)]:
        if field.name not in changes:
            changes[field.name] = (
                field.default_factory() if callable(field.default_factory) else field.default
            )
    return replace(struct, **changes)


def _stripped[A: Span | Event | Link | Resource | Scope | Artifact | Declaration | Run](
    part: A, known: Facts | Run, /, **changes: Any
) -> A:
    ids = tuple(filter(None, (known.session_key, known.person_id)))
    return _copy(part, attributes=_safe(part.attributes, ids), **changes)


def _safe(attributes: Attributes, ids: tuple[str, ...]) -> Attributes:
    """A safe key is not enough: its value must have the shape that such a key is known for."""
    kept = {}
    for key, value in attributes.items():
        if key in LABELS:
            if all(map(_is_label, value if isinstance(value, list) else [value])):
                kept[key] = value
        elif key in USAGE_DOCUMENTS or key in METADATA:
            whole = parse_object(value)
            members = _numbers(whole, depth=2) if key in USAGE_DOCUMENTS else _named_ids(whole, ids)
            if members:
                kept[key] = msgspec.json.encode(members).decode() if isinstance(value, str) else members
        elif _holds_a_number(key) and _is_number(value):
            kept[key] = value
    return kept


def _named_ids(members: Attributes, ids: tuple[str, ...]) -> Attributes:
    return {key: item for key, item in members.items() if name_of(item) in ids and _IDENTIFIER.fullmatch(key)}


def _holds_a_number(key: str) -> bool:
    return len(key) <= _MAX_LABEL_LENGTH and _is_number_key(key)


@lru_cache(maxsize=4096)
def _is_number_key(key: str) -> bool:
    return NUMBERS.fullmatch(key) is not None


def _is_label(value: Value) -> bool:
    return len(value) <= _MAX_LABEL_LENGTH if isinstance(value, str) else isinstance(value, int | float)


def _is_number(value: Value) -> bool:
    return bool(_NUMBER.fullmatch(value)) if isinstance(value, str) else isinstance(value, int | float)


def _numbers(value: Value, depth: int) -> Value:
    if not isinstance(value, dict) or not depth:
        return value if _is_number(value) else None
    members = {key: _numbers(item, depth - 1) for key, item in value.items() if _IDENTIFIER.fullmatch(key)}
    return {key: item for key, item in members.items() if item is not None}
