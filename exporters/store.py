"""An exporter that writes to a store. The viewer and the API read from the one that a pipeline names."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path

from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import TwoStepExporter
from spanreel.storage.control import ControlStore
from spanreel.storage.policies import LocalPolicies, Policies
from spanreel.storage.prepared import Prepared
from spanreel.storage.store import Store


class StoreExporter(TwoStepExporter):
    store: Store
    """Set by `start`."""

    @abstractmethod
    def open(self) -> Store: ...

    @abstractmethod
    def exists_in(self, data_dir: Path) -> bool:
        """Whether there is a store to open, so that a command which only reads never creates one."""

    def policies(self, control: ControlStore) -> Policies:
        """An engine that several collectors share keeps the policies too, so that they reach them all."""
        return LocalPolicies(control)

    def start(self) -> None:
        self.store = self.open()

    def close(self) -> None:
        self.store.close()

    def encoder(self) -> Callable[[Batch], Prepared]:
        return self.store.prepare

    def deliver(self, encoded: Prepared) -> None:
        self.store.commit(encoded)

    def deliver_all(self, several: list[Prepared]) -> None:
        self.store.commit(*several)

    def erase(self, keys: Collection[RunKey]) -> str | None:
        """Erasure works on the store itself."""
        return None
