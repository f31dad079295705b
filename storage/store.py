"""The trace store's interface. `tests/storage/test_contract.py` holds every engine to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from spanreel.model.batch import Batch, RunKey
from spanreel.model.query import Grouping, Page, Position, RunFilter, SessionHead, Table, ToolTotals, Totals
from spanreel.model.run import Run
from spanreel.storage.prepared import Prepared, prepare


class Store(ABC):
    """Keeps records, and a summary of each run that can be rebuilt from them.

    A read sees every write that has returned. Any method may be called from any thread, and raises
    `TryAgain` when the engine or its disk can't serve it now.
    """

    prepare: Callable[[Batch], Prepared] = staticmethod(prepare)
    """Makes a batch ready for `commit`. It needs no store, so any process can call it."""

    @abstractmethod
    def close(self) -> None: ...

    def write(self, batch: Batch) -> None:
        if batch:
            self.commit(self.prepare(batch))

    @abstractmethod
    def commit(self, *prepared: Prepared) -> None:
        """Returns once the batches, in this order, are durable. Records of erased runs are dropped.

        Raises `PartlyRefused`, after storing the rest, when a run would pass the limit on spans.
        """

    @abstractmethod
    def locate(self, run_ids: Collection[str]) -> list[RunKey]:
        """The stored runs that have any of these ids, in any project."""

    @abstractmethod
    def load(self, key: RunKey, *, payloads: bool = True) -> tuple[Run, Batch] | None:
        """A run and its records. Without payloads, spans and events hold only ids, times and facts."""

    @abstractmethod
    def load_many(self, keys: Collection[RunKey]) -> dict[RunKey, tuple[Run, Batch]]:
        """Like `load`, with payloads, in one pass."""

    @abstractmethod
    def load_span(self, key: RunKey, span_id: str) -> Batch:
        """One whole span with its loose events. It is empty when there is no such span."""

    @abstractmethod
    def find(self, where: RunFilter, page: Page) -> tuple[list[Run], Position | None]:
        """One page of runs, and where the next page starts if there is one."""

    @abstractmethod
    def keys(self, where: RunFilter) -> list[RunKey]:
        """Every matching run, oldest first."""

    @abstractmethod
    def totals(self, where: RunFilter, groupings: Sequence[Grouping]) -> list[list[Totals]]:
        """For each grouping, its groups from the costliest down. With no `by` there is exactly one."""

    @abstractmethod
    def tool_totals(self, where: RunFilter, limit: int) -> list[ToolTotals]:
        """The tools that failed most."""

    @abstractmethod
    def sessions(self, where: RunFilter, limit: int, after: Position | None = None) -> list[SessionHead]:
        """The sessions of the matching runs, latest activity first."""

    @abstractmethod
    def projects(self) -> list[str]: ...

    @abstractmethod
    def query(
        self,
        sql: str,
        *,
        projects: Collection[str] | None,
        hidden_projects: Collection[str],
        max_rows: int,
        timeout_seconds: float,
    ) -> Table:
        """Runs a user's SELECT over the documented views, or raises `BadInput`."""

    @abstractmethod
    def rederive(self, derive: Callable[[Batch], None]) -> Iterator[tuple[int, int]]:
        """Has `derive` replace the facts of every record, and rebuilds the summaries.

        Yields the runs done and the total. Ingest goes on meanwhile.
        """

    @abstractmethod
    def delete(self, keys: Collection[RunKey], *, forever: bool) -> int:
        """Removes runs and returns how many spans went. With `forever`, late records are dropped too."""

    @abstractmethod
    def erased(self, keys: Collection[RunKey]) -> set[RunKey]:
        """Those of the keys that were deleted forever."""

    @abstractmethod
    def holds_erased_bytes(self) -> bool:
        """Whether runs were deleted forever and no `compact` has finished since."""

    @abstractmethod
    def size_bytes(self) -> int:
        """The space that the stored data takes."""

    @abstractmethod
    def compact(self) -> None:
        """Gives space back, and leaves no trace of deleted records in the files. Ingest goes on meanwhile."""

    @abstractmethod
    def backup(self, folder: Path) -> None:
        """Writes a consistent copy that a server can open from `folder`, which is inside the data folder."""
