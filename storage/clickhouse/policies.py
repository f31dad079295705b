"""Content policies in ClickHouse, where every collector reads them."""

import time
from collections.abc import Mapping

import pyarrow as pa
from msgspec.structs import asdict

from spanreel.model.access import ContentPolicy
from spanreel.storage.clickhouse.database import Database

_FRESH_SECONDS = 0.5


class SharedPolicies:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._read: tuple[float, Mapping[str, ContentPolicy]] | None = None

    def all(self) -> Mapping[str, ContentPolicy]:
        """Never answers from an older reading, so a collector that is cut off stores and shows nothing."""
        asked, read = time.monotonic(), self._read
        if read is None or asked - read[0] >= _FRESH_SECONDS:
            text = f"SELECT project_id, store, export, read FROM {self._database.name}.content_policies FINAL"
            rows = self._database.rows(text, prompt=True)
            read = self._read = asked, {row[0]: ContentPolicy(*row[1:]) for row in rows}
        return read[1]

    def set(self, project_id: str, policy: ContentPolicy) -> None:
        self.set_many({project_id: policy})

    def set_many(self, policies: Mapping[str, ContentPolicy]) -> None:
        """Returns when they hold on every collector, which is when every earlier reading has run out."""
        if policies:
            rows = [{"project_id": project_id, **asdict(policy)} for project_id, policy in policies.items()]
            self._database.insert("content_policies", pa.Table.from_pylist(rows))
            time.sleep(_FRESH_SECONDS)
