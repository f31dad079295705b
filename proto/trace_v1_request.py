"""Writes records in the nested form that POST /api/v1/traces takes."""

from typing import Any

from spanreel.model.batch import Artifact, Declaration, Span
from spanreel.proto.trace_v1_records import DECLARED_COUNTS, DECLARED_TEXT
from spanreel.proto.trace_v1_wire import WireArtifact, WireEvent, WireSpan

_STATED = ("project_id", *DECLARED_TEXT, *DECLARED_COUNTS, "start_ns", "end_ns", "attributes")


def trace_request(declaration: Declaration) -> dict[str, Any]:
    """The top of a request, to which the caller adds `spans` and `artifacts`."""
    stated = {name: value for name in _STATED if (value := getattr(declaration, name))}
    return {"trace_id": declaration.run_id, **stated}


def span_request(span: Span) -> WireSpan:
    events = [
        WireEvent(
            name=event.name, severity=event.severity, timestamp_ns=event.time_ns, attributes=event.attributes
        )
        for event in span.events
    ]
    return WireSpan(
        span_id=span.id,
        parent_span_id=span.parent_id,
        name=span.name,
        status=span.status,
        status_message=span.status_message or None,
        start_ns=span.start_ns,
        end_ns=span.end_ns,
        attributes=span.attributes,
        events=events or None,
    )


def artifact_request(artifact: Artifact) -> WireArtifact:
    return WireArtifact(
        artifact_id=artifact.id,
        path=artifact.path,
        mime_type=artifact.mime_type,
        size=artifact.size,
        sha256=artifact.sha256,
        attributes=artifact.attributes,
        created_ns=artifact.created_ns,
    )
