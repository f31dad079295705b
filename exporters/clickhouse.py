"""The `clickhouse` exporter: the store that several collectors can share."""

from importlib.util import find_spec
from pathlib import Path

from spanreel.exporters.store import StoreExporter
from spanreel.model.component import Context
from spanreel.model.errors import ConfigError
from spanreel.model.settings import Settings
from spanreel.storage.clickhouse.address import ClusterName, TableEngine, parse_address
from spanreel.storage.control import ControlStore
from spanreel.storage.policies import Policies
lazy from spanreel.storage.clickhouse.store import ClickHouseStore


class ClickHouseExporter(StoreExporter):
    class Config(Settings, frozen=True):
        url: str
        ca_file: str | None = None
        table_engine: TableEngine = TableEngine()
        cluster_name: ClusterName = ""

    store: ClickHouseStore

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        self._address = parse_address(config.url, context.data_dir, config.ca_file)
        engine = config.table_engine
        if not find_spec("clickhouse_connect"):
            raise ConfigError("it needs the clickhouse extra. Run: pip install clickhouse-connect")
        if self._address.folder and not find_spec("chdb"):
            raise ConfigError("a chdb: url needs the in-process engine. Run: pip install chdb-core")
        if config.ca_file and not Path(config.ca_file).is_file():
            raise ConfigError(f"ca_file: there is no file {config.ca_file}.")
        if engine.name == "MergeTree" and (engine.params or config.cluster_name):
            raise ConfigError(
                "cluster_name and table_engine.params are for replicas. "
                "Set table_engine.name to ReplicatedMergeTree, or leave them out."
            )

    def open(self) -> ClickHouseStore:

        config, context = self.config, self.context
        return ClickHouseStore(
            self._address,
            context.limits,
            context.meter,
            config.table_engine,
            config.cluster_name,
            context.requests_in_progress,
        )

    def exists_in(self, data_dir: Path) -> bool:
        return self._address.folder is None or self._address.folder.exists()

    def policies(self, control: ControlStore) -> Policies:
        return self.store.policies
