"""Replays and their turns. A write takes a transaction's cursor, so that several can commit together."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spanreel.model.query import Position
from spanreel.model.replay import Replay, ReplayTurn
from spanreel.storage.control import ControlStore
from spanreel.storage.duckdb.database import Cursor

_COUNTED = "SELECT started_ns FROM replays WHERE started_ns > ? AND project_id = ? AND counted"
_ANY_OF = "IN (SELECT unnest(?::VARCHAR[]))"
_decode_replay = msgspec.json.Decoder(Replay).decode
_decode_turn = msgspec.json.Decoder(ReplayTurn).decode


class ReplayFilter(Struct, frozen=True, kw_only=True):
    """None matches everything."""

    id: Collection[str] | None = None
    project_id: Collection[str] | None = None
    agent_id: Collection[str] | None = None
    session_key: Collection[str] | None = None


class ReplayLog:
    def __init__(self, control: ControlStore) -> None:
        self._database = control.database

    def add(self, cursor: Cursor, replay: Replay, idempotency_sha256: str | None) -> None:
        fixed = [replay.id, replay.project_id, replay.asset_id, replay.started_ns, idempotency_sha256]
        cursor.execute("INSERT INTO replays VALUES (?, ?, ?, ?, false, ?, ?, ?, ?, ?)", fixed + _head(replay))

    def update(self, cursor: Cursor, replay: Replay) -> None:
        """Leaves its turns as they are."""
        cursor.execute(
            "UPDATE replays SET status = ?, session_key = ?, person_id = ?, document = ? WHERE id = ?",
            [*_head(replay), replay.id],
        )

    def count(self, cursor: Cursor, replay_id: str) -> None:
        cursor.execute("UPDATE replays SET counted = true WHERE id = ?", [replay_id])

    def add_turn(self, cursor: Cursor, replay_id: str, turn: ReplayTurn) -> None:
        cursor.execute("INSERT INTO replay_turns VALUES (?, ?, ?, ?)", [replay_id, turn.index, *_both(turn)])

    def update_turn(self, cursor: Cursor, replay_id: str, turn: ReplayTurn) -> None:
        cursor.execute(
            "UPDATE replay_turns SET without_content = ?, whole = ? WHERE replay_id = ? AND turn = ?",
            [*_both(turn), replay_id, turn.index],
        )

    def counted(self, project_id: str, since_ns: int, cursor: Cursor | None = None) -> list[int]:
        """When each replay started that counts toward the limit, oldest first."""
        values = [since_ns, project_id]
        rows = (
            cursor.execute(_COUNTED, values).fetchall() if cursor else self._database.rows(_COUNTED, values)
        )
        return sorted(started_ns for (started_ns,) in rows)

    def started_with(self, project_id: str, idempotency_sha256: str) -> str | None:
        """The id of the replay that this key started. A refusal started nothing."""
        [(found,)] = self._database.rows(
            """SELECT min(id) FROM replays
            WHERE project_id = ? AND idempotency_sha256 = ? AND status <> 'REFUSED'""",
            [project_id, idempotency_sha256],
        )
        return str(found) if found else None

    def ids_of(
        self, project_id: str, person_ids: Collection[str], session_keys: Collection[str]
    ) -> list[str]:
        rows = self._database.rows(
            f"SELECT id FROM replays WHERE project_id = ? AND (person_id {_ANY_OF} OR session_key {_ANY_OF})",
            [project_id, list(person_ids), list(session_keys)],
        )
        return [id for (id,) in rows]

    def expire(self, cursor: Cursor, since_ns: int, until_ns: int) -> int:
        """Takes the content out of the replays that started in that time. Returns how many had any."""
        rows = cursor.execute(
            """SELECT document FROM replays WHERE started_ns >= ? AND started_ns < ?
            AND id IN (SELECT replay_id FROM replay_turns WHERE whole <> without_content)""",
            [since_ns, until_ns],
        ).fetchall()
        for replay in (_decode_replay(document) for (document,) in rows):
            self.update(cursor, replay.without_content("expired"))
            cursor.execute("UPDATE replay_turns SET whole = without_content WHERE replay_id = ?", [replay.id])
        return len(rows)

    def find(
        self, where: ReplayFilter, limit: int, after: Position | None = None, *, content: bool
    ) -> list[Replay]:
        """Newest first."""
        given = {name: ids for name, ids in msgspec.structs.asdict(where).items() if ids is not None}
        conditions = ["true", *(f"{column} {_ANY_OF}" for column in given)]
        values: list[Any] = [list(ids) for ids in given.values()]
        if after:
            conditions.append("(started_ns, id) < (?, ?)")
            values += [after.value, after.id]
        turns = defaultdict(list)
        with self._database.transaction() as cursor:
            rows = cursor.execute(
                f"""SELECT id, document FROM replays WHERE {" AND ".join(conditions)}
                ORDER BY started_ns DESC, id DESC LIMIT ?""",
                [*values, limit],
            ).fetchall()
            for replay_id, document in cursor.execute(
                f"""SELECT replay_id, {"whole" if content else "without_content"} FROM replay_turns
                WHERE replay_id {_ANY_OF} ORDER BY turn""",
                [[id for id, _ in rows]],
            ).fetchall():
                turns[replay_id].append(_decode_turn(document))
        return [replace(_decode_replay(document), turns=turns[id]) for id, document in rows]


def _head(replay: Replay) -> list[Any]:
    document = msgspec.json.encode(replace(replay, turns=[], running=False))
    return [replay.status, replay.session_key, replay.person_id, document]


def _both(turn: ReplayTurn) -> tuple[bytes, bytes]:
    """Lists read the first alone, which stays small however long the replies are."""
    return msgspec.json.encode(turn.without_content()), msgspec.json.encode(turn)
