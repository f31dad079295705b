"""Drive attempts. A write takes a transaction's cursor, so that it can commit together with a turn."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from spanreel.model.query import Position
from spanreel.model.replay import Attempt
from spanreel.storage.control import ControlStore
from spanreel.storage.duckdb.database import Cursor

_COUNTED = "SELECT started_ns FROM drive_attempts WHERE started_ns > ? AND project_id = ? AND counted"
_decode = msgspec.json.Decoder(Attempt).decode


class AttemptLog:
    def __init__(self, control: ControlStore) -> None:
        self._database = control.database

    def add(self, cursor: Cursor, attempt: Attempt) -> None:
        """One that was held back uses none of the limit, or a caller who retries would never get through."""
        values = [attempt.id, attempt.project_id, attempt.asset_id, attempt.replay_id, attempt.started_ns]
        cursor.execute(
            "INSERT INTO drive_attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [*values, attempt.outcome == "pending", attempt.trace_id, msgspec.json.encode(attempt)],
        )

    def update(self, cursor: Cursor, attempt: Attempt) -> None:
        cursor.execute(
            "UPDATE drive_attempts SET document = ? WHERE id = ?", [msgspec.json.encode(attempt), attempt.id]
        )

    def counted(self, project_id: str, since_ns: int, cursor: Cursor | None = None) -> list[int]:
        """When each attempt started that counts toward the limit, oldest first."""
        values = [since_ns, project_id]
        rows = (
            cursor.execute(_COUNTED, values).fetchall() if cursor else self._database.rows(_COUNTED, values)
        )
        return sorted(started_ns for (started_ns,) in rows)

    def find(self, agent_id: str, limit: int, after: Position | None) -> list[Attempt]:
        """Newest first."""
        rows = self._database.rows(
            """SELECT document FROM drive_attempts
            WHERE agent_id = $agent AND ($id IS NULL OR (started_ns, id) < ($ns, $id))
            ORDER BY started_ns DESC, id DESC LIMIT $limit""",
            {"agent": agent_id, "ns": after and after.value, "id": after and after.id, "limit": limit},
        )
        return [_decode(document) for (document,) in rows]

    def own_traces(self, run_ids: Collection[str]) -> set[str]:
        """Those of the ids that a send made up for its `traceparent`."""
        rows = self._database.rows(
            "SELECT trace_id FROM drive_attempts WHERE trace_id IN (SELECT unnest(?::VARCHAR[]))",
            [list(run_ids)],
        )
        return {trace_id for (trace_id,) in rows}

    def of_replays(self, replay_ids: Collection[str]) -> list[Attempt]:
        rows = self._database.rows(
            "SELECT document FROM drive_attempts WHERE replay_id IN (SELECT unnest(?::VARCHAR[]))",
            [list(replay_ids)],
        )
        return [_decode(document) for (document,) in rows]

    def expire(self, cursor: Cursor, since_ns: int, until_ns: int) -> int:
        """Takes the content out of the drives that started in that time. Returns how many had any."""
        rows = cursor.execute(
            """SELECT document FROM drive_attempts
            WHERE started_ns >= ? AND started_ns < ? AND replay_id IS NULL""",
            [since_ns, until_ns],
        ).fetchall()
        drives = [drive for (document,) in rows if (drive := _decode(document)).message or drive.reply_json]
        for drive in drives:
            self.update(cursor, drive.without_content("expired"))
        return len(drives)

    def erase(self, cursor: Cursor, attempt: Attempt) -> None:
        """The row stays, since the limit counts it."""
        self.update(cursor, replace(attempt, request_sha256=None, trace_id=None))
