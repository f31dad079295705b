"""The objects of trace.v1 as senders write them, and the checks on their types.

Null means the same as a missing field, and unknown fields are ignored.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from spanreel.model.batch import MAX_TIME_NS
from spanreel.model.errors import BadInput

SCHEMA_VERSION = "trace.v1"
MAX_ID_LENGTH = 256
MAX_COUNT = 9 * 10**12
"""The most tokens or micro-units that a run may declare. In picos, that still fits 64 bits."""
NS_PER_MS = 1_000_000

Id = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | None
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)] | None
Milliseconds = Annotated[float, Meta(ge=0, le=MAX_TIME_NS // NS_PER_MS)] | None
Small = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Time = int | float | str | None
Object = dict[str, Any] | None


class WireResource(Struct, gc=False):
    attributes: Object = None
    schema_url: str = ""
    dropped_attributes: Small = 0


class WireScope(WireResource, gc=False):
    name: str = ""
    version: str = ""


class WireLink(Struct, gc=False):
    trace_id: Id = None
    span_id: Id = None
    attributes: Object = None
    trace_state: str = ""
    flags: Small = 0
    dropped_attributes: Small = 0


class WireEvent(Struct, gc=False, omit_defaults=True):
    event_id: Id = None
    id: Id = None
    span_id: Id = None
    name: str | None = None
    severity: str | None = None
    timestamp_ns: Time = None
    timestamp: Time = None
    attributes: Object = None
    body: Any = None
    dropped_attributes: Small = 0
    loose: bool = False
    position: Small | None = None
    resource: WireResource | None = None
    scope: WireScope | None = None


class WireSpan(Struct, gc=False, omit_defaults=True):
    span_id: Id = None
    id: Id = None
    trace_id: Id = None
    parent_span_id: Id = None
    name: str | None = None
    status: str | None = None
    status_unset: bool = False
    status_message: str | None = None
    start_ns: Time = None
    start_at: Time = None
    end_ns: Time = None
    end_at: Time = None
    duration_ms: Milliseconds = None
    attributes: Object = None
    events: list[WireEvent] | None = None
    links: list[WireLink] | None = None
    resource: WireResource | None = None
    scope: WireScope | None = None
    kind: Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] = 0
    flags: Small = 0
    trace_state: str = ""
    dropped_attributes: Small = 0
    dropped_events: Small = 0
    dropped_links: Small = 0


class WireArtifact(Struct, gc=False, omit_defaults=True):
    artifact_id: Id = None
    id: Id = None
    path: str | None = None
    mime_type: str | None = None
    size: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    sha256: str | None = None
    attributes: Object = None
    created_ns: Time = None
    created_at: Time = None


class WireAnnotation(Struct, gc=False, omit_defaults=True):
    id: Id = None
    span_id: Id = None
    label: str | None = None
    score: Annotated[float, Meta(ge=-1e308, le=1e308)] | None = None
    note: str | None = None
    author: str | None = None
    created_ns: Time = None
    created_at: Time = None


class WireRun(Struct, gc=False, omit_defaults=True):
    """What is said about a whole run: the top of a request, a bundle's run, or one of its declarations."""

    trace_id: Id = None
    id: Id = None
    project_id: Id = None
    name: str | None = None
    status: str | None = None
    failure_tag: str | None = None
    task_id: str | None = None
    task_fingerprint: str | None = None
    source_session_id: str | None = None
    agent_name: str | None = None
    model: str | None = None
    session_key: str | None = None
    person_id: str | None = None
    input_tokens: Count = None
    output_tokens: Count = None
    total_tokens: Count = None
    cache_read_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None
    total_cost_micros: Count = None
    start_ns: Time = None
    start_at: Time = None
    end_ns: Time = None
    end_at: Time = None
    duration_ms: Milliseconds = None
    attributes: Object = None
    pinned: bool | None = None


class WireExportedRun(WireRun, gc=False, omit_defaults=True):
    native: bool = True
    copy_of: Id = None
    derived: list[str] | None = None


class WireTrace(WireRun, gc=False, omit_defaults=True):
    spans: list[WireSpan] | None = None
    events: list[WireEvent] | None = None
    artifacts: list[WireArtifact] | None = None


class WireEventBatch(Struct, gc=False):
    trace_id: Id
    events: list[WireEvent]


class WireBundle(Struct, gc=False):
    run: WireExportedRun
    schema_version: str | None = None
    spans: list[WireSpan] | None = None
    events: list[WireEvent] | None = None
    artifacts: list[WireArtifact] | None = None
    annotations: list[WireAnnotation] | None = None
    declarations: list[WireExportedRun] | None = None


def checked[T](document: object, shape: type[T], what: str) -> T:
    """Reads parsed JSON as `shape`. Numbers may be written as text."""
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        # msgspec names types and paths, never values.
        raise BadInput(f"This is not a valid trace.v1 {what}: {error}. Correct it and try again.") from None
