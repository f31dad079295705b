"""Decides whether a recorded session can be replayed, and gives its verified turns. Every doubt is a stop."""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from spanreel.model.facts import Flaw
from spanreel.model.run import Run
from spanreel.model.sessions import final_run, group_turns, opening_run
from spanreel.model.words import contains

_ALTERED = re.compile(
    r"\ufffd|\[(?:REDACTED|FILTERED|MASKED|SCRUBBED|TRUNCATED)\b[^\]\n]{0,100}\]"
    r"|<(?:redacted|elided|truncated|masked)\b[^>\n]{0,100}>"
    r"|__REDACTED__|\*\*\*REDACTED\*\*\*|\[[A-Z_]{1,40}_REDACTED\]|redacted-by-litellm|\(truncated\)$",
    re.IGNORECASE,
)
"""Our redaction marker, the ones that other tools write, and the character that replaces invalid text."""

_FLAWS: dict[Flaw, str] = {
    "fragmented": "is in several parts, or comes with an attachment",
    "truncated": "was cut off by the sender; raise its limits on attribute length and count",
    "elided": "was left out by the sender; turn on content capture in its instrumentation",
}

INCOMPLETE = "recording_incomplete"
WITHHELD = "recorded_content_withheld"

_Stop = tuple[str, str]


class RecordedTurn(Struct, frozen=True, kw_only=True):
    index: int
    """From 0. Messages for people count from 1."""
    user_text: str
    original_response: list[str]
    original_run_id: str
    """The run that holds the response."""
    run_ids: list[str]
    source_run_id: str
    source_span_id: str | None
    """Where the words came from. None if the run's declaration holds them."""


class Recording(Struct, frozen=True, kw_only=True):
    stop_code: str | None = None
    stop_detail: str | None = None
    """Which turn, why, and what to do. It quotes no content and no id of a person."""
    turns_total: int = 0
    person_id: str | None = None
    turns: list[RecordedTurn] = []
    """Empty unless every turn passed."""

    @property
    def replayable(self) -> bool:
        return self.stop_code is None


def check_recording(
    runs: list[Run], *, max_turns: int, canonical_person: Callable[[str], str], now_ns: int
) -> Recording:
    """Takes the runs of one session, in any order."""
    groups = group_turns(runs)
    people: dict[str, int] = {}
    if len(groups) <= max_turns:
        for number, group in enumerate(groups, 1):
            for person in {
                person for run in group for person in (run.person_id, *run.other_person_ids) if person
            }:
                people.setdefault(canonical_person(person), number)
    person_id = next(iter(people)) if len(people) == 1 else None
    if stop := next(_stops(groups, max_turns, people, now_ns), None):
        return Recording(stop_code=stop[0], stop_detail=stop[1], turns_total=len(groups), person_id=person_id)
    turns = [_verified(index, group) for index, group in enumerate(groups)]
    return Recording(turns_total=len(turns), person_id=person_id, turns=turns)


def _verified(index: int, group: list[Run]) -> RecordedTurn:
    opening, final = opening_run(group), final_run(group)
    return RecordedTurn(
        index=index,
        user_text=opening.user_text or "",
        original_response=final.response,
        original_run_id=final.id,
        run_ids=[run.id for run in group],
        source_run_id=opening.id,
        source_span_id=opening.wording.user_span_id,
    )


def _stops(groups: list[list[Run]], max_turns: int, people: dict[str, int], now_ns: int) -> Iterator[_Stop]:
    """Only the first is used, so each check may assume that those before it passed."""
    if not groups:
        yield INCOMPLETE, "This project has no session with that key. Check the key and the project."
    if len(groups) > max_turns:
        yield (
            "turn_limit",
            f"The session has {len(groups)} turns and the limit is {max_turns}. "
            "Raise replay.max_turns, or choose a shorter session.",
        )
    for check in (_ending, _words, _response):
        for number, group in enumerate(groups, 1):
            for code, why in check(group, now_ns):
                yield code, f"Turn {number} {why}."
    for number, why in _order(groups):
        yield INCOMPLETE, f"Turn {number} {why}. Send the missing traces, or record the session again."
    if not people:
        yield (
            "person_unresolved",
            "No turn names a person. Set user.id on the spans and record the session again.",
        )
    if len(people) > 1:
        yield (
            "person_mismatch",
            f"Turn {sorted(people.values())[1]} names a second person. "
            "If both ids are one person's, add an alias.",
        )


def _ending(group: list[Run], now_ns: int) -> Iterator[_Stop]:
    final = final_run(group)
    statuses = [run.status_at(now_ns) for run in group]
    if "running" in statuses:
        yield INCOMPLETE, "is still running. Try again when it has ended"
    if "incomplete" in statuses:
        yield (
            INCOMPLETE,
            "has no root span. Flush the exporter before the agent exits",
        )
    if final.failed:
        yield INCOMPLETE, "failed. Only a session whose every turn succeeded can be replayed"
    if any(run.wording.several_turns for run in group):
        yield INCOMPLETE, "holds several user messages in one trace. Start a new trace for each turn"


def _words(group: list[Run], now_ns: int) -> Iterator[_Stop]:
    opening = opening_run(group)
    text, flaw = opening.user_text, opening.wording.user_flaw
    if any(run.content_withheld for run in group):
        yield WITHHELD, "was stored without content. Allow `store` in the content policy and record it again"
    if flaw == "no_text" or (text is not None and not text.strip()):
        yield (
            "no_user_authored_text",
            "has no text that a user wrote. Choose a session in which every turn has",
        )
    if flaw in _FLAWS:
        yield WITHHELD, f"has a user message that {_FLAWS[flaw]}"
    if text is None:
        yield WITHHELD, "has no recorded user message. Turn on content capture in the agent's instrumentation"
    if _ALTERED.search(text or ""):
        yield WITHHELD, "has a user message that was redacted or is not valid text. Choose another session"


def _response(group: list[Run], now_ns: int) -> Iterator[_Stop]:
    final = final_run(group)
    flaw = final.wording.response_flaw
    if flaw in _FLAWS:
        yield WITHHELD, f"has a response that {_FLAWS[flaw]}"
    if not final.response:
        if final.wording.response_uncaptured:
            yield WITHHELD, "has no recorded response. Turn on content capture in the agent's instrumentation"
        yield (
            INCOMPLETE,
            "has no final response. Check that all its spans arrived and that the agent answered",
        )
    tied = [run for run in group if run.response and run.end_ns == final.end_ns]
    if final.wording.rival_responses or any(run.response != final.response for run in tied):
        yield (
            INCOMPLETE,
            "has two final responses that can't be told apart. Record the answer on the root span",
        )
    if any(map(_ALTERED.search, final.response)):
        yield WITHHELD, "has a response that was redacted or is not valid text. Choose another session"


def _order(groups: list[list[Run]]) -> Iterator[tuple[int, str]]:
    """Checks explicit turn numbers, and that each turn's history ends with the turns before it."""
    said: list[str] = []
    offset = None
    for index, group in enumerate(groups):
        opening = opening_run(group)
        given = next((run.turn_number for run in group if run.turn_number is not None), None)
        if given is not None:
            # An application may count from 0 or from 1.
            offset = given - index if offset is None and given - index in (0, 1) else offset
            if given - index != offset:
                yield index + 1, f"is numbered {given}, so a turn is missing or out of order"
        if opening.wording.earlier > index:
            yield index + 1, "shows the model more earlier user messages than the session has turns before it"
        # A history that was trimmed from the front just has fewer messages, or emptied ones.
        if any(
            shown and not contains(shown, words)
            for shown, words in zip(opening.history[::-1], said[::-1], strict=False)
        ):
            yield index + 1, "shows the model a history that differs from the turns before it"
        said.append((opening.user_text or "").strip())
