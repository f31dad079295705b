"""The `duckdb` exporter: the default store, in the data folder."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from spanreel.exporters.store import StoreExporter
from spanreel.model.settings import Settings
from spanreel.storage.duckdb.store import DEFAULT_MEMORY_LIMIT, FILE_NAME, DuckDBStore
from spanreel.storage.store import Store


class DuckDBExporter(StoreExporter):
    class Config(Settings, frozen=True):
        memory_limit: Annotated[str, Meta(pattern=r"^\d+ ?[MG]i?B$")] = DEFAULT_MEMORY_LIMIT

    def open(self) -> Store:
        context = self.context
        return DuckDBStore(
            context.data_dir,
            context.limits,
            context.meter,
            self.config.memory_limit,
            context.requests_in_progress,
        )

    def exists_in(self, data_dir: Path) -> bool:
        return (data_dir / FILE_NAME).exists()
