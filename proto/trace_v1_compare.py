"""Writes a comparison as a trace.compare.v1 document."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import asdict

from spanreel.model.comparison import Change, Comparison, Pair
from spanreel.model.steps import ASPECTS, Step
from spanreel.model.text_diff import diff_words
from spanreel.proto.trace_v1_encode import Document, run_document

COMPARE_SCHEMA_VERSION = "trace.compare.v1"


class _StepRow(Struct, gc=False):
    step: str
    left_span_id: str | None
    right_span_id: str | None
    left_status: str | None
    right_status: str | None
    left_duration_ms: int | None
    right_duration_ms: int | None
    duration_delta_ms: int | None


class _AlignmentRow(_StepRow, gc=False):
    kind: str
    tool_name: str | None
    depth: int
    changed: list[str]


def comparison_document(comparison: Comparison, now_ns: int) -> Document:
    """For msgspec to encode. Its rows are structs, which take half the time of dicts."""
    divergence = comparison.first_divergence
    return {
        "schema_version": COMPARE_SCHEMA_VERSION,
        "left": run_document(comparison.left, now_ns),
        "right": run_document(comparison.right, now_ns),
        "delta": comparison.delta,
        "span_name_delta": comparison.span_name_delta,
        "aligned_steps": [_row(_StepRow, pair) for pair in comparison.aligned_steps],
        "alignment": [_alignment_row(pair) for pair in comparison.alignment],
        "first_divergence": divergence and _divergence_document(divergence, comparison.divergence_index),
        "notices": [asdict(notice) for notice in comparison.notices],
    }


def _row[Row](shape: Callable[..., Row], pair: Pair, *more: object) -> Row:
    left, right = pair.left, pair.right
    return shape(
        pair.step.label,
        left and left.span_id,
        right and right.span_id,
        left and left.status,
        right and right.status,
        left and left.duration_ms,
        right and right.duration_ms,
        pair.duration_delta_ms,
        *more,
    )


def _alignment_row(pair: Pair) -> _AlignmentRow:
    step, changed = pair.step, pair.changed_fields
    kind = "changed" if changed else pair.kind
    return _row(_AlignmentRow, pair, kind, step.tool, step.depth, changed)


def _divergence_document(pair: Pair, index: int | None) -> Document:
    return {
        **asdict(_alignment_row(pair)),
        "index": index,
        "left": pair.left and _step_document(pair.left),
        "right": pair.right and _step_document(pair.right),
        "changes": [_change_document(change) for change in pair.changes],
    }


def _step_document(step: Step) -> Document:
    return {"step": step.label, "name": step.name, **{name: getattr(step, name) for name in ASPECTS}}


def _change_document(change: Change) -> Document:
    return {
        **asdict(change),
        "diff": [asdict(piece) for piece in diff_words(change.left or "", change.right or "")],
    }
