"""What a receiver, processor or exporter must offer, and what it is given.

A plugin is a subclass with a `Config`, named in the entry-point group `spanreel.receivers`,
`spanreel.processors` or `spanreel.exporters`. Its constructor checks the config and opens nothing, because
`spanreel config check` calls it too. Ports, files and threads belong in `start`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

from spanreel.model.batch import Batch, RunKey
from spanreel.model.settings import ConventionSettings, Limits, Settings


class Consumer(Protocol):
    def consume(self, batch: Batch) -> None:
        """Takes the batch over and returns once it is durable. Raises `BadInput` or `TryAgain`."""


class Meter:
    """Counts what the server does. This one keeps nothing; a server passes one that feeds `/metrics`."""

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        """Adds to the counter `spanreel_<name>_total`."""

    def observe(self, name: str, seconds: float) -> None:
        """Adds to the histogram `spanreel_<name>_seconds`."""

    def gauge(self, name: str, read: Callable[[], float], **labels: str) -> None:
        """Makes `read` the source of `spanreel_<name>`."""

    def refused(self, source: str, code: str, message: str, project_id: str | None = None) -> None:
        """Notes input that was not kept. Senders don't show refusals, so the log and the viewer do."""


@dataclass(frozen=True, kw_only=True)
class Context:
    data_dir: Path
    """Exists, and is private to its user, by the time `start` is called."""
    id: str = ""
    """The component's `type` or `type/name`."""
    limits: Limits = field(default_factory=Limits)
    conventions: ConventionSettings = field(default_factory=ConventionSettings)
    meter: Meter = field(default_factory=Meter)
    requests_in_progress: Callable[[], int] = int
    """For an exporter: how many requests the server is working on, its callers' among them."""


class Component:
    Config: ClassVar[type[Settings]] = Settings

    def __init__(self, config: Any, context: Context) -> None:
        self.config = config
        self.context = context

    def start(self) -> None:
        """Downstream components start first. Raises `ConfigError` with a cause and a remedy."""

    def close(self) -> None:
        """Finishes work in progress. Downstream components close last."""


class Processor(Component, ABC):
    uses_facts: ClassVar[bool] = False
    """Facts are read from spans as they will be stored, so such processors run after all the others."""
    stateless: ClassVar[bool] = False
    """Whether another instance with the same config would do exactly the same to any batch."""

    @abstractmethod
    def process(self, batch: Batch) -> Batch:
        """May change the batch in place. Called from many threads at once."""

    def stored_identity(self, identity: str) -> str:
        """What this processor turns a session or person id into, so that lookups can do the same."""
        return identity

    def replica(self) -> Callable[[Context], Processor] | None:
        """Something picklable that makes an equal processor, so that worker processes can share the load."""
        return partial(type(self), self.config) if self.stateless else None


class Exporter(Component, ABC):
    @abstractmethod
    def export(self, batch: Batch) -> None:
        """Returns once the batch is durable, and leaves it unchanged. Called from many threads at once."""

    def serve(self) -> None:
        """Begins background sending. A server calls it after `start`, and a passing command does not."""

    def erase(self, keys: Collection[RunKey]) -> str | None:
        """Removes these runs from what it still holds. Returns what it can't reach, in a few words."""
        return f"whatever the exporter {self.context.id} has already sent"


class TwoStepExporter(Exporter, ABC):
    """An exporter whose encoding needs nothing but the batch, so that worker processes can do that part."""

    @abstractmethod
    def encoder(self) -> Callable[[Batch], Any]:
        """A function that leaves the batch unchanged. It, and what it returns, must be picklable."""

    @abstractmethod
    def deliver(self, encoded: Any) -> None:
        """Returns once it is durable. Called from many threads at once."""

    def deliver_all(self, several: list[Any]) -> None:
        """In this order. Override it if several together cost less."""
        for encoded in several:
            self.deliver(encoded)

    def export(self, batch: Batch) -> None:
        self.deliver(self.encoder()(batch))
