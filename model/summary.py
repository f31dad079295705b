"""Derives a run from the facts of its records, whatever their order. Every store uses this one function."""

from hashlib import sha256

from msgspec.structs import astuple

from spanreel.model.batch import GENERATED_ROOT_ID, Batch, Declaration, Span
from spanreel.model.calls import count_usage, distinct_tool_calls, group_model_calls, tool_uses
from spanreel.model.declared import TOKEN_FIELDS, merge_declarations, reconcile
from spanreel.model.facts import UNFAILED_SPAN_STATUSES, Facts
from spanreel.model.failure import LOOP_LENGTH, pick_tag
from spanreel.model.joining import join_events
from spanreel.model.run import Call, FailureEvidence, Run
from spanreel.model.tree import (
    end_of,
    find_roots,
    has_failed,
    is_work,
    start_order,
    time_range,
    with_generated_root,
)
from spanreel.model.words import find_words

_DECLARED_AS_IS = (
    "name",
    "status",
    "failure_tag",
    "task_id",
    "task_fingerprint",
    "source_session_id",
    "agent_name",
    "model",
    "session_key",
    "person_id",
    "start_ns",
    "end_ns",
    "duration_ms",
    "total_tokens",
)


def summarize(records: Batch) -> Run:
    """Takes the deduplicated records of one run. It reads only what an outline of them holds."""
    any_record = records.spans[0] if records.spans else next(iter(records))
    run = Run(id=any_record.run_id, project_id=any_record.project_id)
    declared = merge_declarations(records.declarations) if records.declarations else None
    if declared:
        records = with_generated_root(records)
    run.span_count, run.event_count = len(records.spans), len(records.events)
    run.start_ns, run.end_ns = time_range(records)

    spans = join_events(records.spans, records.events) if records.events else records.spans
    spans = sorted(spans, key=start_order)
    by_id: dict[str, Span] = {}
    model_spans, tool_spans, totals, described = [], [], [], []
    any_evidence = any_unusual_status = False
    for span in spans:
        by_id[span.id] = span
        facts = span.facts
        if facts.role == "llm":
            model_spans.append(span)
        else:
            if facts.role == "tool":
                tool_spans.append(span)
            if facts.usage:
                totals.append(span)
        described.append(facts)
        if facts.event_count:
            run.event_count += facts.event_count
        if facts.evidence or facts.event_evidence:
            any_evidence = True
        if span.status not in UNFAILED_SPAN_STATUSES or facts.reported_failure:
            any_unusual_status = True
    roots = find_roots(spans, by_id, native=bool(declared and declared.native))
    if records.events:
        # An event that stands for a call belongs to no run of its own, and is no root.
        roots = [span for span in roots if span.run_id]
    run.generated_root = GENERATED_ROOT_ID in by_id
    run.name = (roots or spans)[0].name if spans else ""

    declared_facts = [declaration.facts for declaration in records.declarations] if declared else []
    if roots and roots[0] is not spans[0]:
        described.insert(0, roots[0].facts)
    if records.events:
        described += (e.facts for e in sorted(records.events, key=lambda e: (e.event.time_ns, e.id)))
    _describe(run, declared_facts[::-1] + described)

    calls, wrappers = group_model_calls(model_spans, by_id)
    run.calls, run.unmetered_calls = count_usage(calls, totals + wrappers, by_id)
    tool_calls = distinct_tool_calls(tool_spans, by_id)
    run.tool_calls, run.tools = len(tool_calls), tool_uses(tool_calls)
    run.model = _main_model(run.calls)
    work = model_spans + tool_spans
    run.status = "error" if any_unusual_status and _ended_badly(roots, work) else _progress(roots, declared)
    if declared:
        _apply(declared, run)
        reconcile(run.calls, declared, records.declarations)
        if declared.input_tokens or declared.output_tokens:
            run.unmetered_calls = 0
    _add_up(run)

    if run.failure_tag:
        run.failure_evidence = FailureEvidence("declared")
    elif any_evidence or declared or records.events or len(tool_calls) >= LOOP_LENGTH:
        evidence = declared.facts.evidence if declared else None
        if tag := pick_tag(records, by_id, work, tool_calls, failed=run.failed, declared=evidence):
            run.failure_tag, run.failure_evidence = tag
    find_words(run, declared_facts, roots, model_spans, calls, by_id)
    if records.annotations:
        run.labels = sorted({annotation.label for annotation in records.annotations if annotation.label})
    if records.pins:
        run.pinned = records.pins[-1].pinned
    return run


def _describe(run: Run, all_facts: list[Facts]) -> None:
    """Of equally good values the first wins, so the facts come outermost first."""
    session_rank = person_rank = 1 << 30
    people: dict[str, int] = {}
    for facts in all_facts:
        if facts.session_key and facts.session_rank < session_rank:
            run.session_key, session_rank = facts.session_key, facts.session_rank
        if facts.person_id:
            people[facts.person_id] = min(facts.person_rank, people.get(facts.person_id, 1 << 30))
            if facts.person_rank < person_rank:
                run.person_id, person_rank = facts.person_id, facts.person_rank
        if facts.agent_name and not run.agent_name:
            run.agent_name = facts.agent_name
        if facts.task_id and not run.task_id:
            run.task_id = facts.task_id
        if facts.turn_number is not None and run.turn_number is None:
            run.turn_number = facts.turn_number
        if facts.content_withheld:
            run.content_withheld = True
    if len(people) > 1:
        # Once the config names the person's attribute, built-in ones no longer speak for anybody.
        others = (person for person, rank in people.items() if rank < 0 or person_rank >= 0)
        run.other_person_ids = sorted(person for person in others if person != run.person_id)


def _main_model(calls: list[Call]) -> str | None:
    """The model that did most of the answering."""
    models = {call.model for call in calls}
    if len(models) == 1:
        return models.pop()
    weights: dict[str, int] = {}
    for call in calls:
        if call.model:
            tokens = call.input_tokens + call.output_tokens if call.output_tokens else 0
            weights[call.model] = weights.get(call.model, 0) + tokens
    return max(weights, key=weights.__getitem__, default=None)


def _ended_badly(roots: list[Span], work: list[Span]) -> bool:
    # Model and tool spans without a parent are roots too, but an agent can recover from one of several.
    if any(has_failed(span) and (len(roots) == 1 or not is_work(span)) for span in roots):
        return True
    last = max(((end_of(span), span.start_ns) for span in work), default=None)
    return any(has_failed(span) and (end_of(span), span.start_ns) == last for span in work)


def _progress(roots: list[Span], declared: Declaration | None) -> str:
    if declared and declared.end_ns:
        return "ok"
    for span in roots:
        # A span with no times at all does not say that it is still open.
        if span.end_ns is None and (span.start_ns or (declared and declared.native)):
            return "running"
    return "ok" if roots else "running"


def _apply(declared: Declaration, run: Run) -> None:
    derived_person = run.person_id
    for name in _DECLARED_AS_IS:
        if value := getattr(declared, name):
            setattr(run, name, value)
            run.declared.append(name)
    run.declared += [name for name in (*TOKEN_FIELDS, "total_cost_micros") if getattr(declared, name)]
    run.other_person_ids = sorted({derived_person or "", *run.other_person_ids} - {"", run.person_id})
    run.start_ns = run.start_ns or run.end_ns
    run.end_ns = max(run.end_ns, run.start_ns)
    run.attributes, run.imported, run.copy_of = declared.attributes, declared.imported, declared.copy_of


def _add_up(run: Run) -> None:
    if run.calls:
        # The columns of `Call`, from `llm_calls` on.
        (
            run.llm_calls,
            run.input_tokens,
            run.output_tokens,
            run.cache_read_tokens,
            run.cache_write_tokens,
            run.reasoning_tokens,
            run.cost_picos,
            run.unpriced_calls,
        ) = map(sum, list(zip(*map(astuple, run.calls), strict=True))[4:])
    run.total_tokens = run.total_tokens or run.input_tokens + run.output_tokens
    run.duration_ms = run.duration_ms or (run.end_ns - run.start_ns) // 1_000_000
    if run.task_id and not run.task_fingerprint:
        run.task_fingerprint = sha256(run.task_id.encode()).hexdigest()
