"""The running parts that the services work with."""

from dataclasses import dataclass
from pathlib import Path

from spanreel.collector.collector import Collector
from spanreel.collector.config import Config
from spanreel.collector.metrics import ServerMeter
from spanreel.collector.processors.cost import CostProcessor
from spanreel.model.errors import NotFound
from spanreel.replay.engine import ReplayEngine
from spanreel.storage.aliases import Aliases
from spanreel.storage.control import ControlStore
from spanreel.storage.policies import Policies
from spanreel.storage.store import Store


@dataclass(kw_only=True)
class Backend:
    data_dir: Path
    config: Config
    collector: Collector
    meter: ServerMeter
    control: ControlStore
    policies: Policies
    aliases: Aliases
    replays: ReplayEngine
    ready: bool = False
    """Whether every listener is up."""

    @property
    def has_store(self) -> bool:
        return self.collector.store_exporter is not None

    @property
    def store(self) -> Store:
        if self.collector.store_exporter is None:
            raise NotFound("This server only forwards. To keep runs, add `duckdb` to a pipeline's exporters.")
        return self.collector.store_exporter.store

    @property
    def currency(self) -> str | None:
        """None when costs come from a price file that names no currency."""
        processors = self.collector.processors.values()
        return next((p.currency for p in processors if isinstance(p, CostProcessor)), None)

    def stored_identities(self, identity: str) -> list[str]:
        """What a session or person id may be stored as: hashed by some pipeline, or as it is.

        The first is that of a pipeline that ends in the store.
        """
        store = self.collector.store_exporter
        pipelines = sorted(self.collector.pipelines.values(), key=lambda each: store not in each.exporters)
        hashed = (pipeline.stored_identity(identity) for pipeline in pipelines)
        return list(dict.fromkeys([*hashed, identity]))
