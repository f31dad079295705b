"""The `filter` processor: drops spans and log records, each judged by itself."""

from msgspec import field

from spanreel.collector.processors.matching import Selection, selector
from spanreel.model.batch import Batch
from spanreel.model.component import Context, Processor
from spanreel.model.errors import ConfigError
from spanreel.model.settings import Settings


class FilterProcessor(Processor):
    class Config(Settings, frozen=True):
        spans: Selection = field(default_factory=Selection)
        logs: Selection = field(default_factory=Selection)
        """Log records, and other events that arrive apart from their span."""

    stateless = True

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        if config.spans == config.logs == Selection():
            raise ConfigError(
                "nothing to filter by. Add spans.exclude or spans.include, or the same for logs."
            )
        if any(match.event_names for match in config.spans.matches):
            raise ConfigError("spans: event_names never match a span. Move them under logs.")
        if any(match.span_names or match.span_kinds for match in config.logs.matches):
            raise ConfigError("logs: span_names and span_kinds never match a log record. Use event_names.")
        self._keeps_span = selector(config.spans, "spans.")
        self._keeps_event = selector(config.logs, "logs.")

    def process(self, batch: Batch) -> Batch:
        before = len(batch)
        batch.spans = list(filter(self._keeps_span, batch.spans))
        batch.events = list(filter(self._keeps_event, batch.events))
        if dropped := before - len(batch):
            self.context.meter.count("filtered_records", dropped, processor=self.context.id)
        return batch
