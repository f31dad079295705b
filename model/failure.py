"""Picks a run's failure tag from the evidence that the `tagging` processor left on its records."""

from typing import NamedTuple

from spanreel.model.batch import Batch, Span
from spanreel.model.facts import ENDING_TAGS, EXPLICIT_RANK, TAG_RANKS, Evidence
from spanreel.model.run import FailureEvidence
from spanreel.model.tree import end_of, has_failed, is_work

LOOP_LENGTH = 5

_REPEATED_TOOL_CALL = Evidence("loop", "repeated_tool_call", TAG_RANKS["loop"])
_FAILED_RUN = Evidence("error", "failed_status", TAG_RANKS["error"])
_ENDING_RANKS = frozenset(TAG_RANKS[tag] for tag in ENDING_TAGS)
_AT_THE_END = 2**63


class _Finding(NamedTuple):
    evidence: Evidence
    time_ns: int
    span: Span | None


def pick_tag(
    records: Batch,
    by_id: dict[str, Span],
    work: list[Span],
    tool_calls: list[Span],
    *,
    failed: bool,
    declared: Evidence | None,
) -> tuple[str, FailureEvidence] | None:
    """`work` is the model and tool spans, `tool_calls` is in start order, `declared` is of the status."""
    findings = [
        _Finding(span.facts.evidence, end_of(span), span) for span in records.spans if span.facts.evidence
    ]
    for span in records.spans:
        findings += (_Finding(evidence, time_ns, span) for evidence, time_ns in span.facts.event_evidence)
    for loose in records.events:
        if loose.facts.evidence:
            owner = by_id.get(loose.span_id or "")
            time_ns = end_of(owner) if owner and is_work(owner) else loose.event.time_ns
            findings.append(_Finding(loose.facts.evidence, time_ns, owner))
    if len(tool_calls) >= LOOP_LENGTH:
        findings += _loops(tool_calls)
    if declared:
        findings.append(_Finding(declared, _AT_THE_END, None))
    if not findings:
        return None

    lasting = [finding for finding in findings if finding.evidence.rank not in _ENDING_RANKS]
    if failed:
        ending = _unrecovered(findings, records.spans, by_id, work)
        # A bare declared status names no failure of its own, so the spans are left to explain it.
        if all(finding.span is None and finding.evidence.tag == "error" for finding in ending):
            ending = lasting or ending or [_Finding(_FAILED_RUN, _AT_THE_END, None)]
        lasting = ending
    if not lasting:
        return None
    evidence, _, source = min(lasting, key=_precedence)
    return evidence.tag, FailureEvidence(evidence.rule, *((source.id, source.name) if source else ()))


def _precedence(finding: _Finding) -> tuple[int, bool, int, str, str, str]:
    """An error is repeated on each ancestor, so of equal findings the first work to end is the source."""
    evidence, time_ns, span = finding
    return (
        evidence.rank,
        not (span and is_work(span)),
        time_ns,
        span.id if span else "",
        evidence.tag,
        evidence.rule,
    )


def _loops(tool_calls: list[Span]) -> list[_Finding]:
    findings, previous, length = [], None, 0
    for span in tool_calls:
        signature = span.facts.tool_name or span.name, span.facts.tool_digest
        length = length + 1 if signature == previous else 1
        previous = signature
        if length == LOOP_LENGTH and span.facts.tool_digest is not None:
            findings.append(_Finding(_REPEATED_TOOL_CALL, end_of(span), span))
    if findings and length >= LOOP_LENGTH and tool_calls[-1].facts.tool_digest is not None:
        # The agent never got out of this one.
        findings[-1] = findings[-1]._replace(time_ns=_AT_THE_END)
    return findings


def _unrecovered(
    findings: list[_Finding], spans: list[Span], by_id: dict[str, Span], work: list[Span]
) -> list[_Finding]:
    """Leaves out what the agent went on from: by starting more work, or by trying the same step again."""
    last_start = max(((span.start_ns, end_of(span)) for span in work), default=(0, 0))
    last_try: dict[tuple[str | None, str], int] = {}
    for span in spans:
        step = span.parent_id, span.name
        last_try[step] = max(last_try.get(step, 0), span.start_ns)

    def recovered(finding: _Finding) -> bool:
        evidence, time_ns, span = finding
        if evidence.rank == EXPLICIT_RANK:
            return False
        if last_start[0] >= time_ns and last_start[1] > time_ns:
            return True
        if span is None or time_ns == _AT_THE_END:
            return False
        parent = by_id.get(span.parent_id or "")
        answered = parent is not None and parent.facts.role == "llm" and not has_failed(parent)
        return last_try[span.parent_id, span.name] > time_ns or (answered and span.facts.role != "tool")

    return [finding for finding in findings if not recovered(finding)]
