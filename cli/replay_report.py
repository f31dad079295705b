"""Puts replays into words, for the terminal and for JUnit."""

from collections.abc import Sequence

from msgspec.structs import asdict

from spanreel.cli import figures
from spanreel.cli.output import one_line, print_fields, print_lines, say, styled
from spanreel.model.replay import Replay, ReplayCheck, ReplayTurn, RunChanges, Stop
from spanreel.model.text_diff import diff_words
from spanreel.webui.formatting import count, plural

_MARKS = {"removed": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
_TOOL_WORDS = {"inserted": "added", "removed": "dropped", "changed": "changed"}
_COUNTS = {
    "tool_calls": "tool calls",
    "llm_calls": "model calls",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
}
_BETWEEN_PARTS = " ¦ "


def verdict(turn: ReplayTurn) -> str:
    if turn.comparison in (None, "MATCH"):
        return turn.comparison or ("sent, not compared" if turn.sent else "not sent")
    return f"{turn.comparison} at byte {turn.first_difference_byte}"


def ending(replay: Replay) -> str:
    """Why it did not complete."""
    if replay.stop_code:
        return f"{replay.stop_code}: {replay.stop_detail}"
    return (
        "The replay was still running." if replay.running else "The replay was interrupted. Start it again."
    )


def turn_lines(turn: ReplayTurn, *, color: bool = False) -> list[str]:
    """One line each, whatever the texts hold, so that no reply can pass for a line of the report."""
    lines = [f"User      {one_line(turn.user_text)}"] if turn.user_text else []
    if turn.comparison in (None, "MATCH") or not turn.replay_response:
        return lines
    if turn.original_response == turn.replay_response:
        return [*lines, "The replies differ only in what was redacted."]
    pieces = diff_words(
        *(_BETWEEN_PARTS.join(texts) for texts in (turn.original_response, turn.replay_response))
    )
    for label, own in (("Recorded", "removed"), ("Replayed", "added")):
        shown = (
            one_line(p.text) if p.kind == "same" else _marked(p.text, own, color)
            for p in pieces
            if p.kind in ("same", own)
        )
        lines.append(f"{label}  {''.join(shown)}")
    return lines


def _marked(text: str, kind: str, color: bool) -> str:
    """Shows what would be invisible, since that may be the whole difference."""
    opening, closing, tint = _MARKS[kind]
    visible = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    marked = f"{opening}{visible.replace(' ', '·') if text.isspace() else visible}{closing}"
    return styled(marked, fg=tint) if color else marked


def change_lines(changes: RunChanges) -> list[str]:
    """Empty when the two runs used the same tools, tokens and money."""
    lines = [
        one_line(f"{_TOOL_WORDS[tool.kind]} the tool call {tool.tool}")
        + (f" ({', '.join(tool.fields)})" if tool.fields else "")
        for tool in changes.tools
    ]
    old, new = asdict(changes.original), asdict(changes.replay)
    lines += [
        f"{words} {count(old[n])} -> {count(new[n])}" for n, words in _COUNTS.items() if old[n] != new[n]
    ]
    if any(old[name] != new[name] for name in ("total_cost_micros", "unpriced_calls")):
        lines.append(f"cost {figures.cost(old, changes.currency)} -> {figures.cost(new, changes.currency)}")
    return lines


def print_check(check: ReplayCheck, stop: Stop | None) -> None:
    state = styled("would stop", fg="red") if stop else styled("can be replayed", fg="green")
    print_lines(
        [f"{styled(one_line(check.session_key), bold=True)}  {state}  {plural(check.turns_total, 'turn')}"]
    )
    if stop:
        say(f"  {stop.code}: {stop.detail}")
    if check.turns and check.content_withheld:
        say(f"  The words are withheld ({check.content_withheld}).")
    print_fields(((f"Turn {turn.index + 1}", turn.user_text) for turn in check.turns), indent="  ")


def print_replay(replay: Replay) -> None:
    lines = [
        f"{styled(one_line(replay.session_key), bold=True)} -> {one_line(replay.asset_name)}  {replay.id}"
    ]
    for turn in replay.turns:
        tint = "green" if turn.comparison == "MATCH" else "yellow" if turn.comparison else "red"
        lines.append(f"  Turn {turn.index + 1} of {replay.turns_total}  {styled(verdict(turn), fg=tint)}")
        lines += [f"    {line}" for line in turn_lines(turn, color=True)]
    if replay.content_withheld:
        lines.append(f"  The words are withheld ({replay.content_withheld}).")
    tally = f"{replay.turns_sent} of {plural(replay.turns_total, 'turn')} sent"
    tally += f", {replay.turns_matched} matched, {replay.turns_differed} differed"
    tint = "red" if replay.status != "COMPLETED" else "yellow" if replay.turns_differed else "green"
    print_lines([*lines, f"  {styled(replay.status, fg=tint)}  {tally}", ""])


def print_summary(replays: Sequence[Replay]) -> None:
    lines = [
        line
        for replay in replays
        for turn in replay.turns
        if turn.changes and (changed := change_lines(turn.changes))
        for line in (
            f"  {one_line(replay.session_key)}, turn {turn.index + 1}: "
            + one_line(f"spanreel runs compare {turn.original_run_id} {turn.replay_run_id}"),
            *(f"    {change}" for change in changed),
        )
    ]
    if lines:
        print_lines([styled("In the agent's own runs", bold=True), *lines, ""])
    elif linked := sum(turn.changes is not None for replay in replays for turn in replay.turns):
        say(f"Tool calls, tokens and cost are unchanged in the agent's {plural(linked, 'new run')}.")
    unfinished: dict[str, list[str]] = {}
    for replay in replays:
        if replay.status != "COMPLETED" and replay.stop_code != "not_started":
            unfinished.setdefault(ending(replay), []).append(one_line(replay.session_key))
    for why, keys in unfinished.items():
        print_lines([f"{styled('Not completed', fg='red')}: {', '.join(keys)}", f"  {one_line(why)}"])
    if not any(replay.id for replay in replays):
        say("Nothing was sent.")
        return
    completed = sum(replay.status == "COMPLETED" for replay in replays)
    matched, differed = sum(r.turns_matched for r in replays), sum(r.turns_differed for r in replays)
    say(
        f"{completed} of {plural(len(replays), 'replay')} completed; "
        f"{plural(matched, 'turn')} matched, {differed} differed."
    )
