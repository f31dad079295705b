"""The last word on what is kept of a batch, after the processors and before any exporter."""

from collections.abc import Callable, Collection

from spanreel.model.batch import Batch, RunKey
from spanreel.model.withholding import withhold


class Gate:
    """It lets everything through until the stores are open and have been connected to it."""

    def __init__(self) -> None:
        self.projects_without_content: Callable[[], Collection[str]] = tuple
        self.erased: Callable[[Collection[RunKey]], set[RunKey]] | None = None

    def __call__(self, batch: Batch) -> Batch:
        if self.erased and (erased := self.erased(batch.run_keys())):
            batch = batch.without(erased)
        projects = self.projects_without_content()
        stripped = {key for key in batch.run_keys() if key[0] in projects} if projects else set()
        if not stripped:
            return batch
        kept = batch.without(stripped)
        for record in withhold(batch.without(batch.run_keys() - stripped)):
            kept.add(record)
        return kept
