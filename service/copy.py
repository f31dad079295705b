"""Moves a team from the DuckDB store in its data folder to ClickHouse."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from spanreel.exporters.clickhouse import ClickHouseExporter
from spanreel.exporters.store import StoreExporter
from spanreel.model.errors import ConfigError, NotFound
from spanreel.storage.control import ControlStore
from spanreel.storage.duckdb.store import FILE_NAME, DuckDBStore
from spanreel.storage.policies import LocalPolicies
lazy from spanreel.storage.clickhouse.copy import copy_records


def check_copy(data_dir: Path, exporter: StoreExporter | None) -> ClickHouseExporter:
    if not isinstance(exporter, ClickHouseExporter):
        raise ConfigError("No pipeline of this config exports to clickhouse. Give --config the new one.")
    if not (data_dir / FILE_NAME).exists():
        raise NotFound(f"There is no DuckDB store in {data_dir}. Name its folder with --data-dir.")
    return exporter


def copy_store(data_dir: Path, exporter: ClickHouseExporter) -> Iterator[tuple[int, int]]:
    """Yields the records done and the total. The caller owns the folder. No record takes a pipeline again."""

    with ExitStack() as stack:
        source = stack.enter_context(closing(DuckDBStore(data_dir)))
        control = stack.enter_context(closing(ControlStore(data_dir)))
        target = stack.enter_context(closing(exporter.open()))
        # Policies go first, so that no content is ever there without them. One that is there already stays.
        there = target.policies.all()
        target.policies.set_many({id: p for id, p in LocalPolicies(control).all().items() if id not in there})
        yield from copy_records(source, target)
