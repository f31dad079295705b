"""Takes a batch from a receiver through processors to exporters."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from spanreel.collector.gate import Gate
from spanreel.model.batch import Batch
from spanreel.model.component import Exporter, Processor
from spanreel.model.conventions.reader import FactReader
from spanreel.model.errors import SpanreelError, TryAgain


class Pipeline:
    def __init__(
        self, processors: Sequence[Processor], reader: FactReader, gate: Gate, exporters: Sequence[Exporter]
    ) -> None:
        self.processors, self.exporters = processors, exporters
        self._reader, self.gate = reader, gate

    def consume(self, batch: Batch) -> None:
        self.export(self.process(batch))

    def process(self, batch: Batch) -> Batch:
        for processor in self.processors:
            if not processor.uses_facts:
                batch = processor.process(batch)
        self._reader.read(batch)
        return self.enrich(batch)

    def enrich(self, batch: Batch) -> Batch:
        """Runs the processors that work on facts."""
        for processor in self.processors:
            if processor.uses_facts:
                batch = processor.process(batch)
        return batch

    def export(self, batch: Batch) -> None:
        if batch := self.gate(batch):
            try_all(partial(exporter.export, batch) for exporter in self.exporters)

    def rederive(self, batch: Batch) -> None:
        """Replaces the facts of stored records, in place."""
        # What was read from content that was never stored can't be read again, but can be priced again.
        read: list[Any] = [*batch.spans, *batch.events, *batch.declarations]
        stripped = [(record, record.facts) for record in read if record.facts.content_withheld]
        self._reader.read(batch)
        for record, facts in stripped:
            record.facts = facts
        self.enrich(batch)

    def stored_identity(self, identity: str) -> str:
        for processor in self.processors:
            identity = processor.stored_identity(identity)
        return identity


class FanOut:
    """A receiver's consumer. Loose events take the `logs` pipelines if it has any, else the `traces` ones."""

    def __init__(self, traces: Sequence[Pipeline], logs: Sequence[Pipeline]) -> None:
        self._traces, self._logs = traces, logs
        self.only = traces[0] if len(traces) == 1 and not logs else None
        """The pipeline, if there is just one."""

    def consume(self, batch: Batch) -> None:
        parts = [(self._traces, batch)]
        if self._logs:
            parts = [(self._traces, replace(batch, events=[])), (self._logs, Batch(events=batch.events))]
        deliveries = []
        for pipelines, part in parts:
            # Processors work in place, so each further pipeline needs a deep copy. Pickle makes it fastest.
            frozen = pickle.dumps(part) if len(pipelines) > 1 else b""
            for index, pipeline in enumerate(pipelines if part else ()):
                deliveries.append(partial(pipeline.consume, pickle.loads(frozen) if index else part))
        try_all(deliveries)


def try_all(deliveries: Iterable[Callable[[], None]]) -> None:
    """One destination that fails keeps no other from its data. If any can be retried, the sender must."""
    errors: list[SpanreelError] = []
    for deliver in deliveries:
        try:
            deliver()
        except SpanreelError as error:
            errors.append(error)
    if errors:
        raise next((error for error in errors if isinstance(error, TryAgain)), errors[0])
