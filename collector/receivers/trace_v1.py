"""The `trace_v1` receiver. It has no listener: the web port's routes hand it what they decode."""

from collections.abc import Callable

from spanreel.collector.receiver import Receiver
from spanreel.model.batch import Batch

SOURCE = "trace.v1"


class TraceV1Receiver(Receiver):
    def receive(self, batch: Batch, consume: Callable[[Batch], None] | None = None) -> None:
        """`consume` takes the place of the receiver's own consumer."""
        spans = len(batch.spans)
        (consume or self.context.consumer.consume)(batch)
        self.context.meter.count("accepted_spans", spans, source=SOURCE)
