"""Counts each model call and tool call of a run once, however many spans report it."""

from bisect import bisect_left

from spanreel.model.batch import Span
from spanreel.model.facts import Usage
from spanreel.model.run import Call, ToolUse
from spanreel.model.tree import Nearest, end_of, has_failed, start_order

Reports = list[Span]
"""The spans that report one model call."""

_NO_USAGE = Usage()
_TWIN_WINDOW = 64
"""How many calls back a twin without a response id is looked for, which keeps the search linear."""


def group_model_calls(model_spans: list[Span], by_id: dict[str, Span]) -> tuple[list[Reports], list[Span]]:
    """Groups model spans, in start order, into calls. Also returns those that only wrap several calls."""
    if _plainly_distinct(model_spans):
        return [[span] for span in model_spans], []
    enclosing = Nearest(by_id, lambda span: span.facts.role != "other")
    inner: dict[str, list[Span]] = {}
    for span in model_spans:
        outer = enclosing.above(span)
        if outer is not None and outer.facts.role == "llm" and _reports_on(outer, span):
            inner.setdefault(outer.id, []).append(span)
    for span in model_spans:
        if span.id in inner and _is_own_call(span, inner[span.id]):
            del inner[span.id]

    calls = _join_twins([span for span in model_spans if span.id not in inner])
    call_of: dict[str, Reports | None] = {span.id: call for call in calls for span in call}
    wrappers: list[Span] = []
    for span in _innermost_first(inner, by_id):
        call, *others = (call_of.get(child.id) for child in inner[span.id])
        if call is not None and all(other is call for other in others):
            call.append(span)
            call_of[span.id] = call
        else:
            wrappers.append(span)
    return calls, wrappers


def _plainly_distinct(model_spans: list[Span]) -> bool:
    """The usual case: calls of one library, one after another, each with a response id of its own."""
    ids, emitter, free_at = set(), model_spans[0].facts.emitter if model_spans else None, -1
    for span in model_spans:
        facts, end = span.facts, span.end_ns
        if end is None or not free_at < span.start_ns <= end or facts.emitter != emitter:
            return False
        if facts.response_id:
            if facts.response_id in ids:
                return False
            ids.add(facts.response_id)
        free_at = end
    return True


def _reports_on(outer: Span, span: Span) -> bool:
    """A span that starts after its parent ended only inherited a stale context.

    Nor is an embedding the call that its parent reports, if that has output.
    """
    if outer.facts.usage and outer.facts.usage.output and _is_embedding(span):
        return False
    return outer.end_ns is None or span.start_ns <= end_of(outer)


def _is_own_call(outer: Span, inner: list[Span]) -> bool:
    """Whether a model span got a response of its own, apart from the model spans inside it."""
    own, usage = outer.facts.response_id, outer.facts.usage
    if not own or not usage or any(span.facts.response_id in (own, None) for span in inner):
        return False
    inputs = [span.facts.usage.input for span in inner if span.facts.usage]
    return bool(inputs) and usage.input not in (*inputs, sum(inputs))


def _innermost_first(inner: dict[str, list[Span]], by_id: dict[str, Span]) -> list[Span]:
    outer_of = {child.id: outer_id for outer_id, children in inner.items() for child in children}
    waiting = {outer_id: sum(child.id in inner for child in children) for outer_id, children in inner.items()}
    ready = [outer_id for outer_id, count in waiting.items() if not count]
    for span_id in ready:
        if (outer_id := outer_of.get(span_id)) is not None:
            waiting[outer_id] -= 1
            if not waiting[outer_id]:
                ready.append(outer_id)
    in_cycles = [outer_id for outer_id, count in waiting.items() if count]
    return [by_id[span_id] for span_id in ready + in_cycles]


def _join_twins(spans: list[Span]) -> list[Reports]:
    calls: list[Reports] = []
    by_response: dict[str, Reports] = {}
    by_response_and_input: dict[tuple[str, int], Reports] = {}
    several_emitters = len({span.facts.emitter for span in spans}) > 1
    for span in spans:
        response_id, usage = span.facts.response_id, span.facts.usage
        call = by_response_and_input.get((response_id, usage.input)) if response_id and usage else None
        if call is None and response_id in by_response:
            latest = by_response[response_id or ""]
            # Some servers give every response the same id.
            if not (usage and latest[-1].facts.usage) or span.start_ns < end_of(latest[-1]):
                call = latest
        if call is None and several_emitters:
            call = next((c for c in calls[: -_TWIN_WINDOW - 1 : -1] if _is_unnamed_twin(span, c)), None)
        if call is None:
            calls.append(call := [])
        call.append(span)
        if response_id:
            by_response[response_id] = call
            if usage:
                by_response_and_input[response_id, usage.input] = call
    return calls


def _is_unnamed_twin(span: Span, call: Reports) -> bool:
    """Two libraries report one call, and no response id says so."""
    first = call[0]
    ours, theirs = span.facts, first.facts
    if span.start_ns > end_of(first) or any(other.facts.emitter == ours.emitter for other in call[:8]):
        return False
    if ours.response_id and theirs.response_id and ours.response_id[:3] == theirs.response_id[:3]:
        # Both ids are the provider's and they differ. An id that a framework made up says nothing.
        return False
    if ours.usage and theirs.usage:
        return (ours.usage.input, ours.usage.output) == (theirs.usage.input, theirs.usage.output)
    models = {model.rpartition("/")[2] for model in (ours.request_model, theirs.request_model) if model}
    return end_of(span) <= end_of(first) and has_failed(span) == has_failed(first) and len(models) < 2


def count_usage(calls: list[Reports], totals: list[Span], by_id: dict[str, Span]) -> tuple[list[Call], int]:
    """The usage that counts, and how many calls succeeded without reporting any.

    `totals` are spans whose usage is a sum, as an agent's is. One counts only if nothing below it has usage.
    """
    counted, silent, any_embedding = [], [], False
    for reports in calls:
        counted.append(call := _as_call(reports[0]) if len(reports) == 1 else _merge(reports))
        if not call.output_tokens:
            any_embedding = any_embedding or _is_embedding(reports[0])
            if not (call.input_tokens or any(map(has_failed, reports))):
                silent.append(reports[0])
    standing = _standing_totals(calls, totals, by_id) if totals else {}
    if any_embedding:
        # Embeddings write nothing, so they can't be what a total with output is the sum of.
        writing = [span for span in totals if span.facts.usage and span.facts.usage.output]
        standing |= _standing_totals([each for each in calls if not _is_embedding(each[0])], writing, by_id)
    if standing:
        for span in sorted(standing.values(), key=start_order):
            counted.append(call := _as_call(span))
            call.llm_calls = 0
        covering = Nearest(by_id, lambda span: span.id in standing)
        silent = [span for span in silent if covering.above(span) is None]
    return counted, len(silent)


def _is_embedding(span: Span) -> bool:
    facts = span.facts
    if facts.usage and facts.usage.output:
        return False
    return "embed" in f"{span.name} {facts.model} {facts.request_model}".lower()


def _standing_totals(calls: list[Reports], totals: list[Span], by_id: dict[str, Span]) -> dict[str, Span]:
    standing = {span.id: span for span in totals if span.facts.usage}
    metered = [span for reports in calls for span in reports if span.facts.usage]
    for span in metered:
        standing.pop(span.parent_id or "", None)
    if not standing:
        return standing
    metered += [span for span in totals if span.facts.usage]
    above_usage, cut_off = _mark_ancestors(metered, by_id)
    answered = [span for reports in calls for span in reports if not has_failed(span)]
    above_answer, _ = _mark_ancestors(answered, by_id)
    above_call, _ = _mark_ancestors([reports[0] for reports in calls], by_id)
    answered_ids = {span.facts.response_id for reports in calls for span in reports if span.facts.usage}
    # A call whose parent has not arrived may belong to any total that was open at the time.
    lost = sorted(span.start_ns for span in cut_off if span.id not in standing)

    def stands(span: Span) -> bool:
        nearest_lost = bisect_left(lost, span.start_ns)
        return not (
            span.id in above_usage
            or (span.id in above_call and span.id not in above_answer)
            or (span.facts.response_id is not None and span.facts.response_id in answered_ids)
            or (nearest_lost < len(lost) and lost[nearest_lost] <= end_of(span))
        )

    return {span_id: span for span_id, span in standing.items() if stands(span)}


def _mark_ancestors(spans: list[Span], by_id: dict[str, Span]) -> tuple[set[str], list[Span]]:
    """The ids of everything above these spans, and the highest known span of each line that is cut off."""
    marked: set[str] = set()
    cut_off = []
    for span in spans:
        while span.parent_id not in (None, span.id):
            parent = by_id.get(span.parent_id or "")
            if parent is None:
                cut_off.append(span)
            if parent is None or parent.id in marked:
                break
            marked.add(parent.id)
            span = parent
    return marked, cut_off


def _as_call(span: Span) -> Call:
    facts = span.facts
    usage, cost = facts.usage or _NO_USAGE, facts.cost_picos
    metered = facts.usage is not None
    return Call(
        span.id,
        f"{facts.response_id}:{usage.input}" if facts.response_id else None,
        end_of(span) - span.start_ns,
        facts.model or facts.request_model if metered or not has_failed(span) else None,
        1,
        usage.input,
        usage.output,
        usage.cache_read,
        usage.cache_write,
        usage.reasoning,
        cost or 0,
        1 if metered and cost is None else 0,
    )


def _merge(reports: Reports) -> Call:
    """The shortest report with usage wins. One that agrees with it may add the cache counts or a price."""
    reports = sorted(reports, key=lambda span: (not span.facts.usage, end_of(span) - span.start_ns, span.id))
    shortest = reports[0].facts.usage or _NO_USAGE

    def detail(span: Span) -> tuple[bool, int, int, bool, bool]:
        facts = span.facts
        usage = facts.usage or _NO_USAGE
        agrees = (usage.input, usage.output) == (shortest.input, shortest.output)
        cached = usage.cache_read + usage.cache_write
        return agrees, cached, usage.reasoning, facts.cost_picos is not None, facts.model is not None

    call = _as_call(max(reports, key=detail))
    call.duration_ns = end_of(reports[0]) - reports[0].start_ns
    if call.input_tokens or call.output_tokens or not any(map(has_failed, reports)):
        named = [span.facts.model for span in reports] + [span.facts.request_model for span in reports]
        call.model = next(filter(None, named), None)
    else:
        call.model = None
    response_id = next(filter(None, (span.facts.response_id for span in reports)), None)
    call.twin_key = response_id and f"{response_id}:{call.input_tokens}"
    return call


def distinct_tool_calls(tool_spans: list[Span], by_id: dict[str, Span]) -> list[Span]:
    """Leaves out a span directly inside one for the same tool, which is a second library's report of it."""
    return [
        span
        for span in tool_spans
        if (parent := by_id.get(span.parent_id or "")) is None
        or parent.facts.role != "tool"
        or parent.facts.tool_name != span.facts.tool_name
        or parent.facts.emitter == span.facts.emitter
    ]


def tool_uses(tool_calls: list[Span]) -> list[ToolUse]:
    uses: dict[str, ToolUse] = {}
    for span in tool_calls:
        name = span.facts.tool_name or span.name
        if name in uses:
            uses[name].calls += 1
            uses[name].failures += has_failed(span)
        else:
            uses[name] = ToolUse(name, 1, int(has_failed(span)))
    return [uses[name] for name in sorted(uses)]


def counted_once(calls: list[Call]) -> list[Call]:
    """The calls of several runs without those that another run reports more closely."""
    shortest: dict[str, Call] = {}
    for call in calls:
        if call.twin_key and call.duration_ns < shortest.setdefault(call.twin_key, call).duration_ns:
            shortest[call.twin_key] = call
    return [call for call in calls if not call.twin_key or shortest[call.twin_key] is call]
