"""What a caller may see of a replay, and how each of its turns links to the run that the target recorded."""

from contextlib import suppress

from msgspec.structs import replace

from spanreel.model.access import Caller
from spanreel.model.batch import Batch
from spanreel.model.comparison import compare
from spanreel.model.errors import TryAgain
from spanreel.model.query import Page, RunFilter
from spanreel.model.replay import Replay, ReplayTurn, RunChanges, ToolChange, Usage
from spanreel.model.run import Run
from spanreel.model.sessions import add_up
from spanreel.service.backend import Backend
from spanreel.service.disclosure import Disclosure
from spanreel.service.runs import Runs

_EVERY_RUN = Page(limit=2**62)


def withheld(backend: Backend, caller: Caller, project_id: str) -> str | None:
    """Never raises: whoever started a send is owed its outcome, even while the policy can't be read."""
    try:
        return Disclosure(backend, caller).withheld(project_id)
    except TryAgain:
        return "policy_unreadable"


def disclosed(backend: Backend, caller: Caller, replays: list[Replay], *, changes: bool) -> list[Replay]:
    reasons = {id: withheld(backend, caller, id) for id in {replay.project_id for replay in replays}}
    shown = [r.without_content(why) if (why := reasons[r.project_id]) else r for r in replays]
    trace_ids = tuple(t.replay_trace_id for r in shown for t in r.turns if t.replay_trace_id)
    if not trace_ids or not backend.has_store:
        return shown
    with suppress(TryAgain):
        runs = Runs(backend, caller)
        found, _ = runs.find(RunFilter(ids=trace_ids, is_copy=False), _EVERY_RUN)
        # A trace that crosses services may be in several projects, and the agent's own part is the largest.
        caused = {run.id: run for run in sorted(found, key=lambda run: (run.llm_calls, run.span_count))}

        def linked(project_id: str, turn: ReplayTurn) -> ReplayTurn:
            run = caused.get(turn.replay_trace_id or "")
            if run is None:
                return turn
            return replace(
                turn,
                replay_run_id=run.id,
                replay_project_id=run.project_id,
                replay_run_status=run.status,
                changes=_changes(runs, project_id, turn, run, backend.currency) if changes else None,
            )

        return [replace(r, turns=[linked(r.project_id, turn) for turn in r.turns]) for r in shown]
    return shown


def _changes(
    runs: Runs, project_id: str, turn: ReplayTurn, new: Run, currency: str | None
) -> RunChanges | None:
    """None when the recorded runs have been deleted since."""
    old, _ = runs.find(RunFilter(projects=(project_id,), ids=tuple(turn.original_run_ids)), _EVERY_RUN)
    if len(old) < len(turn.original_run_ids):
        return None
    with_tools = [run for run in old if run.tool_calls] or old[:1]
    tools = _tool_changes(runs, with_tools, new) if new.tool_calls or with_tools[0].tool_calls else []
    return RunChanges(original=_usage(old), replay=_usage([new]), tools=tools, currency=currency)


def _tool_changes(runs: Runs, old: list[Run], new: Run) -> list[ToolChange]:
    left, right = list(runs.load_all(old)), list(runs.load_all([new]))
    if not left or not right:
        return []

    def tool_calls(loaded: list[tuple[Run, Batch]]) -> tuple[Run, Batch]:
        """Side by side, whatever wraps them: the target's server adds spans that the recording never had."""
        spans = [span for _, records in loaded for span in records.spans if span.facts.role == "tool"]
        return loaded[0][0], Batch(spans=spans, events=[e for _, records in loaded for e in records.events])

    return [
        ToolChange(pair.step.tool or pair.step.name, pair.kind, [change.field for change in pair.changes])
        for pair in compare(*tool_calls(left), *tool_calls(right)).alignment
        if pair.kind != "same" and pair.step.role == "tool"
    ]


def _usage(runs: list[Run]) -> Usage:
    totals = add_up(runs)
    return Usage(**{name: getattr(totals, name) for name in Usage.__struct_fields__})
