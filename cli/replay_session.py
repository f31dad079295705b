"""`spanreel replay session`."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from spanreel.cli import junit, replay_report
from spanreel.cli.agents import find_agent, path_of
from spanreel.cli.connection import Api, Target, segment, target_options
from spanreel.cli.data_folder import DataFolder
from spanreel.cli.figures import Document
from spanreel.cli.main import FAILED
from spanreel.cli.output import note, print_json, progress, say
from spanreel.model.errors import BadInput, SpanreelError
from spanreel.model.replay import Capacity, Replay, ReplayCheck, Stop

_CONFIRM = "--confirm-real-person-content-export"
_BRIEF_WAIT = {"Prefer": "wait=1"}
_RUN_WAIT_SECONDS = 7
"""OpenTelemetry's SDKs export every five seconds."""
_RUN_POLL_SECONDS = 0.2


@click.command()
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option("--agent", "agent_name", metavar="AGENT", help="A registered agent's name or id.")
@click.option(_CONFIRM, "confirmed", is_flag=True, help="Confirm that a real person's words go to the agent.")
@click.option(
    "--junit", "junit_file", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML."
)
@click.option("--dry-run", is_flag=True, help="Check everything, show the words, and send nothing.")
@click.option(
    "--wait-for-runs",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help=f"Wait for the agent's own traces.  [default: {_RUN_WAIT_SECONDS}; 0 if its last replay had none]",
)
@target_options
def command(
    target: Target,
    keys: tuple[str, ...],
    agent_name: str | None,
    confirmed: bool,
    junit_file: Path | None,
    dry_run: bool,
    wait_for_runs: float | None,
) -> None:
    """Send each session's recorded user messages to an agent, and compare its answers.

    The agent runs its real tools. Exits 2 if a replay did not complete, else 1 if a turn differs, else 0.
    """
    if not dry_run:
        # A report that can't be written is found out now, and an earlier one never passes for this one.
        junit.write(junit_file, [_unchecked(key) for key in dict.fromkeys(keys)])
    if not dry_run and not agent_name:
        raise BadInput("Name the agent with --agent. `spanreel agents list` shows them.")
    if not dry_run and not confirmed:
        raise BadInput(
            f"confirmation_required: a replay sends a real person's words to the agent. Add {_CONFIRM}, "
            "or see the words with --dry-run."
        )
    owner = None if target.url else DataFolder(target.data_dir).owner()
    is_served = bool(target.url or (owner and owner.url))
    with target.connect() as api:
        agent = find_agent(api, agent_name) if agent_name else None
        by_key = _distinct({key: _check(api, key, agent) for key in keys})
        checks = list(by_key.values())
        stops = _stops(api, checks)
        if dry_run or agent is None:
            _show_dry_run(target, checks, stops)
            click.get_current_context().exit(FAILED if any(stops) else 0)
        replays = [_unstarted(check, agent, stop) for check, stop in zip(checks, stops, strict=True)]
        if wait_for_runs is None:
            wait_for_runs = _RUN_WAIT_SECONDS if is_served and _may_record(api, agent) else 0
        try:
            if not any(stops):
                _replay_all(api, agent, list(by_key), replays, quiet=target.as_json)
                _await_runs(api, replays, wait_for_runs)
        except KeyboardInterrupt:
            going_on = " A replay that has started goes on in the server." if is_served else ""
            raise SpanreelError(f"Interrupted.{going_on}") from None
        finally:
            junit.write(junit_file, replays)
    if target.as_json:
        print_json([replay.document() for replay in replays])
    else:
        replay_report.print_summary(replays)
    if any(replay.status != "COMPLETED" for replay in replays):
        click.get_current_context().exit(FAILED)
    click.get_current_context().exit(int(any(replay.turns_differed for replay in replays)))


def _check(api: Api, key: str, agent: Document | None) -> ReplayCheck:
    answer = api.get(f"/sessions/{segment(key)}/replay-check", asset_id=agent and agent["id"])
    return msgspec.convert(answer, ReplayCheck)


def _distinct(checks: dict[str, ReplayCheck]) -> dict[str, ReplayCheck]:
    """A key and the hash that it is stored as name one session, whose words must not leave twice."""
    one_key = {check.session_key: key for key, check in checks.items()}
    return {key: checks[key] for key in one_key.values()}


def _capacity(api: Api, project_id: str) -> Capacity:
    return msgspec.convert(api.get(f"/projects/{segment(project_id)}/replay-capacity"), Capacity)


def _stops(api: Api, checks: Sequence[ReplayCheck]) -> list[Stop | None]:
    """What would stop each session, if they were replayed one after another."""
    projects = [check.project_id for check in checks]
    capacities = {id: _capacity(api, id) for id in set(projects) if id}

    def stop(check: ReplayCheck) -> Stop | None:
        if check.stop_code:
            return Stop(check.stop_code, check.stop_detail or "")
        capacity, wanted = capacities[check.project_id or ""], projects.count(check.project_id)
        if check.obstacle:
            return check.obstacle
        if wanted > capacity.replays_left:
            needed = capacity.replays_per_hour - capacity.replays_left + wanted
            return Stop(
                "replay_rate_limited",
                f"{wanted} replays were asked for, and the project has {capacity.replays_left} left this "
                f"hour. Raise replay.replays_per_hour to {needed} or more.",
            )
        if check.turns_total > capacity.drives_per_minute:
            return Stop(
                "driver_rate_limited",
                f"The session has {check.turns_total} turns, and the project may send "
                f"{capacity.drives_per_minute} messages a minute. Raise replay.drives_per_minute.",
            )
        return None

    return list(map(stop, checks))


def _show_dry_run(target: Target, checks: list[ReplayCheck], stops: list[Stop | None]) -> None:
    if target.as_json:
        both = zip(checks, stops, strict=True)
        shown = [c if c.stop_code else replace(c, obstacle=stop) for c, stop in both]
        print_json(msgspec.to_builtins(shown))
        return
    for check, stop in zip(checks, stops, strict=True):
        replay_report.print_check(check, stop)
    say("This was a dry run. Nothing was sent.")


def _unchecked(key: str) -> Replay:
    stop = Stop("not_started", "The command ended with no result for this session. See its output.")
    return Replay(id="", project_id="", session_key=key, asset_id="").stopped(stop)


def _unstarted(check: ReplayCheck, agent: Document, stop: Stop | None) -> Replay:
    """Stands for a session until its replay starts. It has no id, since the server holds no such result."""
    return Replay(
        id="",
        project_id=agent["project_id"],
        session_key=check.session_key,
        asset_id=agent["id"],
        asset_name=agent["name"],
        turns_total=check.turns_total,
    ).stopped(stop or Stop("not_started", "This session was sound, but the command ended before sending it."))


def _replay_all(api: Api, agent: Document, keys: list[str], replays: list[Replay], *, quiet: bool) -> None:
    """Puts each result in `replays` as it grows, so that an interrupted command still reports the truth."""
    for place, key in enumerate(keys):
        _await_capacity(api, agent["project_id"], replays[place].turns_total)
        body = {
            "scope": {"project_id": agent["project_id"]},
            "session_key": key,
            "confirm_real_person_content_export": True,
        }
        with progress(f"Session {place + 1} of {len(keys)}") as show:
            show(0, replays[place].turns_total)
            replays[place] = replace(
                replays[place], status="STARTED", stop_code=None, stop_detail=None, running=True
            )
            answer = api.request("POST", f"{path_of(agent)}/session-replays", json=body, headers=_BRIEF_WAIT)
            replay = replays[place] = msgspec.convert(answer.json(), Replay)
            while replay.running:
                show(replay.turns_compared, replay.turns_total or None)
                replay = replays[place] = _refreshed(api, replay)
        if not quiet:
            replay_report.print_replay(replay)


def _refreshed(api: Api, replay: Replay) -> Replay:
    answer = api.request("GET", f"/agent-session-replays/{segment(replay.id)}", headers=_BRIEF_WAIT)
    return msgspec.convert(answer.json(), Replay)


def _await_capacity(api: Api, project_id: str, turns: int) -> None:
    """A replay can't pause between its turns, so it starts only when there is room for them all."""
    while (capacity := _capacity(api, project_id)).drives_left < min(turns, capacity.drives_per_minute):
        seconds = max(capacity.drives_free_in_seconds[: turns - capacity.drives_left])
        note(f"Waiting {math.ceil(seconds)} s for room to send. Raise replay.drives_per_minute to go faster.")
        time.sleep(max(seconds, 0))


def _may_record(api: Api, agent: Document) -> bool:
    """False for an agent whose last replay left no run here."""
    earlier = api.get("/agent-session-replays", asset_id=agent["id"], content=False, limit=10)
    last = next((replay for replay in earlier if replay["turns_compared"]), None)
    return last is None or any(turn["replay_run_id"] for turn in last["turns"])


def _await_runs(api: Api, replays: list[Replay], seconds: float) -> None:
    def is_awaited(replay: Replay) -> bool:
        return any(turn.comparison and turn.replay_run_status in (None, "running") for turn in replay.turns)

    deadline, told = time.monotonic() + seconds, False
    while True:
        replays[:] = [_refreshed(api, replay) if is_awaited(replay) else replay for replay in replays]
        if not any(map(is_awaited, replays)) or time.monotonic() >= deadline:
            return
        if not told:
            note(f"Waiting up to {seconds:g} s for the agent's own traces. --wait-for-runs 0 skips this.")
            told = True
        time.sleep(_RUN_POLL_SECONDS)
