"""Makes the turns of a result, and compares a reply with the recorded one byte for byte."""

import hashlib
import json

from msgspec.structs import replace

from spanreel.model.replay import ReplayTurn
from spanreel.replay.recording import RecordedTurn


def canonical_json(texts: list[str]) -> bytes:
    """For an array of strings, this is RFC 8785."""
    return json.dumps(texts, ensure_ascii=False, separators=(",", ":")).encode()


def unsent(recorded: RecordedTurn) -> ReplayTurn:
    original = canonical_json(recorded.original_response)
    return ReplayTurn(
        index=recorded.index,
        user_text=recorded.user_text,
        original_response=recorded.original_response,
        original_bytes=len(original),
        original_sha256=hashlib.sha256(original).hexdigest(),
        original_run_id=recorded.original_run_id,
        original_run_ids=recorded.run_ids,
        source_span_id=recorded.source_span_id,
    )


def compared(turn: ReplayTurn, original: list[str], received: list[str]) -> ReplayTurn:
    old, new = canonical_json(original), canonical_json(received)
    turn = replace(turn, replay_bytes=len(new), replay_sha256=hashlib.sha256(new).hexdigest())
    if old == new:
        return replace(turn, comparison="MATCH")
    return replace(
        turn,
        comparison="TEXT_CHANGED" if len(original) == len(received) else "MESSAGE_COUNT_CHANGED",
        first_difference_byte=next(at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
    )
