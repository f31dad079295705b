"""Groups a session's runs into turns. A turn is one user message and all that the agent did about it."""

from msgspec import Struct, structs

from spanreel.model.calls import counted_once
from spanreel.model.facts import to_micros
from spanreel.model.run import Run


class Totals(Struct, gc=False):
    """Sums over runs, in which a call that two runs report counts once."""

    runs: int = 0
    llm_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    unpriced_calls: int = 0
    unmetered_calls: int = 0
    cost_picos: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def total_cost_micros(self) -> int:
        return to_micros(self.cost_picos)


class Turn(Struct, kw_only=True):
    index: int
    """From 0."""
    run_ids: list[str]
    number: int | None
    """The number that the application gave the turn."""
    user_text: str | None
    response: str | None
    response_parts: list[str]
    status: str
    failure_tag: str | None
    start_ns: int
    end_ns: int
    totals: Totals
    source_run_id: str | None
    source_span_id: str | None
    """Where the user's words came from."""
    final_run_id: str
    """The run that ended the turn, and holds its response if there is one."""


class Session(Struct, kw_only=True):
    session_key: str
    project_id: str
    person_id: str | None
    person_ids: list[str]
    """Every id in the session, in order of appearance."""
    start_ns: int
    end_ns: int
    totals: Totals
    turns: list[Turn]


def build_session(runs: list[Run], now_ns: int | None = None) -> Session:
    """Takes at least one run, in any order. With `now_ns`, a turn that went silent reads as `incomplete`."""
    groups = group_turns(runs)
    ordered = [run for group in groups for run in group]
    people = [person for run in ordered for person in (run.person_id, *run.other_person_ids) if person]
    return Session(
        session_key=runs[0].session_key or "",
        project_id=runs[0].project_id,
        person_id=next(iter(people), None),
        person_ids=list(dict.fromkeys(people)),
        start_ns=min((run.start_ns for run in ordered), default=0),
        end_ns=max((run.end_ns for run in ordered), default=0),
        totals=add_up(ordered),
        turns=[_turn(index, group, now_ns) for index, group in enumerate(groups)],
    )


def add_up(runs: list[Run]) -> Totals:
    totals = Totals(
        runs=len(runs),
        tool_calls=sum(run.tool_calls for run in runs),
        unmetered_calls=sum(run.unmetered_calls for run in runs),
    )
    calls = counted_once([call for run in runs for call in run.calls])
    for name in set(Totals.__struct_fields__) - {"runs", "tool_calls", "unmetered_calls"}:
        setattr(totals, name, sum(getattr(call, name) for call in calls))
    return totals


def group_turns(runs: list[Run]) -> list[list[Run]]:
    """The runs of each turn, all in the order they started. An imported copy of a run is in no turn."""
    groups: list[list[Run]] = []
    opening = latest = None
    for run in sorted((run for run in runs if run.copy_of is None), key=_running_order):
        if opening is not None and latest is not None and _same_turn(opening, latest, run):
            groups[-1].append(run)
            opening = opening if opening.user_text is not None or run.user_text is None else run
            latest = run if _takes_over(latest, run) else latest
            continue
        if opening is not None and run.wording.continues and _same_words(opening, run):
            # The turn was answered and only tool results came since, so nobody said these words again.
            run = structs.replace(
                run, user_text=None, wording=structs.replace(run.wording, user_flaw="no_text")
            )
        groups.append([run])
        opening = latest = run
    return groups


def opening_run(group: list[Run]) -> Run:
    """The run of a turn that has the user's words."""
    return next((run for run in group if run.user_text is not None), group[0])


def final_run(group: list[Run]) -> Run:
    final = group[0]
    for run in group[1:]:
        final = run if _takes_over(final, run) else final
    return final


def _running_order(run: Run) -> tuple[int, int, int, str]:
    return run.start_ns or run.created_ns, run.turn_number or 0, run.wording.earlier, run.id


def _same_words(opening: Run, run: Run) -> bool:
    return run.user_text is not None and (run.user_text, run.wording.earlier) == (
        opening.user_text,
        opening.wording.earlier,
    )


def _are_twins(one: Run, other: Run) -> bool:
    """Both report the same call, at the same time."""
    if other.start_ns > one.end_ns:
        return False
    keys = {call.twin_key for call in one.calls if call.twin_key}
    return any(call.twin_key in keys for call in other.calls)


def _same_turn(opening: Run, latest: Run, run: Run) -> bool:
    if run.turn_number is not None and opening.turn_number is not None:
        return run.turn_number == opening.turn_number and (run.user_text is None or _same_words(opening, run))
    if _are_twins(latest, run):
        return True
    unanswered = latest.response_text is None and not (
        latest.content_withheld and not latest.wording.awaits_tools
    )
    if not unanswered and not latest.failed:
        return False
    wording = run.wording
    if wording.continues:
        return run.user_text is None or run.user_text == opening.user_text
    if run.user_text is None and not run.llm_calls and wording.user_flaw is None:
        # A tool that ran in a trace of its own.
        return run.tool_calls > 0 and (latest.wording.awaits_tools or not latest.llm_calls)
    # Where nothing wraps the calls, a client's retry is a trace of its own.
    return latest.failed and latest.wording.bare and wording.bare and _same_words(opening, run)


def _takes_over(final: Run, run: Run) -> bool:
    """Whether a later run of a turn now speaks for it. A twin without the response does not."""
    if _are_twins(final, run):
        return final.response_text is None and not final.wording.awaits_tools
    return run.end_ns >= final.end_ns


def _turn(index: int, group: list[Run], now_ns: int | None) -> Turn:
    opening, final = opening_run(group), final_run(group)
    return Turn(
        index=index,
        run_ids=[run.id for run in group],
        number=next((run.turn_number for run in group if run.turn_number is not None), None),
        user_text=opening.user_text,
        response=final.response_text,
        response_parts=final.response,
        status=final.status if now_ns is None else final.status_at(now_ns),
        failure_tag=final.failure_tag,
        start_ns=group[0].start_ns,
        end_ns=max(run.end_ns for run in group),
        totals=add_up(group),
        source_run_id=opening.id if opening.wording.user_span_id or opening.user_text is not None else None,
        source_span_id=opening.wording.user_span_id,
        final_run_id=final.id,
    )
