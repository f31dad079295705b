"""The shape of a run: its roots, its running order, and the root that a native run is given."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from spanreel.model.batch import GENERATED_ROOT_ID, MAX_TIME_NS, PARENT_IS_REMOTE, Batch, Span
from spanreel.model.declared import merge_declarations
from spanreel.model.facts import UNFAILED_SPAN_STATUSES, Facts

NATIVE_ROOT_NAME = "agent.run"


def has_failed(span: Span) -> bool:
    facts = span.facts
    return (span.status not in UNFAILED_SPAN_STATUSES or facts.reported_failure) and not facts.paused


def is_work(span: Span) -> bool:
    return span.facts.role in ("llm", "tool")


def end_of(span: Span) -> int:
    """When a span finished, or started if it has no sound end."""
    end = span.end_ns
    return end if end is not None and end > span.start_ns else span.start_ns


def start_order(span: Span) -> tuple[int, int, str]:
    """Of two spans that start together, the longer one is likely to contain the other."""
    return span.start_ns, -(span.end_ns or 0), span.id


def find_roots(spans: list[Span], by_id: dict[str, Span], *, native: bool) -> list[Span]:
    """The spans whose end is the end of the run. A native sender leaves out parents freely."""
    roots = [
        span
        for span in spans
        if span.parent_id is None or (span.flags & PARENT_IS_REMOTE and span.parent_id not in by_id)
    ]
    if native and not (len(roots) == 1 and roots[0].facts.role == "agent"):
        roots = [span for span in roots if span.name == NATIVE_ROOT_NAME]
    return roots if len(roots) < 2 else sorted(roots, key=start_order)


def time_range(records: Batch) -> tuple[int, int]:
    """The first and last time in a run's spans, or else in its other records. Zero is no time."""
    first, last = MAX_TIME_NS, 0
    for span in records.spans:
        start, end = span.start_ns, span.end_ns or 0
        if start < first and (start or end):
            first = min(first, start or end)
        if end > last or start > last:
            last = end if end > start else start
    if not records.spans:
        times = [loose.event.time_ns for loose in records.events]
        times = times or [artifact.created_ns for artifact in records.artifacts]
        first, last = min(filter(None, times), default=0), max(times, default=0)
    return min(first, last), last


def with_generated_root(records: Batch) -> Batch:
    """A run's records with an `agent.run` root if the run is native and has none. The input is unchanged."""
    if not any(declaration.native for declaration in records.declarations):
        return records
    by_id = {span.id: span for span in records.spans}
    if GENERATED_ROOT_ID in by_id or find_roots(records.spans, by_id, native=True):
        return records
    declared = merge_declarations(records.declarations)
    first, last = time_range(records)
    start = min(filter(None, (declared.start_ns, first)), default=declared.end_ns or 0)
    finished = declared.status != "running" and bool(declared.status or declared.end_ns)
    end = max(declared.end_ns or (start and start + declared.duration_ms * 1_000_000), last, start)
    described = {
        "agent.name": declared.agent_name,
        "project.id": declared.project_id,
        "task.id": declared.task_id,
    }
    root = Span(
        declared.project_id,
        declared.run_id,
        GENERATED_ROOT_ID,
        None,
        NATIVE_ROOT_NAME,
        start,
        min(end, MAX_TIME_NS) if finished else None,
        status=declared.status if finished and declared.status else "unset",
        attributes={key: value for key, value in described.items() if value},
        facts=Facts(role="agent", agent_name=declared.agent_name),
    )
    children = [
        structs.replace(span, parent_id=GENERATED_ROOT_ID) if span.parent_id is None else span
        for span in records.spans
    ]
    return structs.replace(records, spans=[root, *children])


def walk(spans: Iterable[Span]) -> list[tuple[Span, int]]:
    """Each span once with its depth: depth first, siblings in the order they started."""
    ordered = sorted(spans, key=start_order)
    by_id = {span.id: span for span in ordered}
    children: dict[str | None, list[Span]] = {}
    for span in ordered:
        children.setdefault(span.parent_id if span.parent_id in by_id else None, []).append(span)
    walked: list[tuple[Span, int]] = []
    unseen = by_id.copy()

    def descend(tops: list[Span]) -> None:
        path = [iter(tops)]
        while path:
            depth = len(path) - 1
            for span in path[-1]:
                if unseen.pop(span.id, None) is not None:
                    walked.append((span, depth))
                    if span.id in children:
                        path.append(iter(children[span.id]))
                        break
            else:
                path.pop()

    descend(children.get(None, []))
    for span in list(unseen.values()):
        if span.id in unseen:
            # It is in a cycle or below one. Climbing until a span repeats finds the cycle.
            *_, last = span, *ancestors(span, by_id)
            descend([by_id[last.parent_id or last.id]])
    return walked


def ancestors(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    """From the parent upward, each once."""
    seen = {span.id}
    while (parent := by_id.get(span.parent_id or "")) is not None and parent.id not in seen:
        seen.add(parent.id)
        yield parent
        span = parent


class Nearest:
    """Finds each span's nearest ancestor of some kind, in linear time for all spans together."""

    def __init__(self, by_id: dict[str, Span], wanted: Callable[[Span], object]) -> None:
        self._by_id = by_id
        self._wanted = wanted
        self._found: dict[str | None, Span | None] = {None: None}

    def above(self, span: Span) -> Span | None:
        found, at, path = self._found, span.parent_id, []
        while at not in found:
            parent = self._by_id.get(at or "")
            if parent is None or self._wanted(parent):
                found[at] = parent
            else:
                # Marking the way ends a climb that comes round in a cycle.
                found[at] = None
                path.append(at)
                at = parent.parent_id
        answer = found[at]
        for passed in path:
            found[passed] = answer
        return None if answer is span else answer
