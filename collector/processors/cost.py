"""The `cost` processor: puts a price on every record that reports token usage."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from spanreel.collector.processors.price_file import PriceFile, read_price_file
from spanreel.model.batch import Batch
from spanreel.model.component import Context, Processor
from spanreel.model.facts import Facts
from spanreel.model.pricing import PriceList, load_bundled_prices
from spanreel.model.settings import Settings

PRICING_VARIABLE = "ALG_MODEL_PRICING"
BUNDLED_CURRENCY = "USD"


class CostProcessor(Processor):
    class Config(Settings, frozen=True):
        pricing_file: str | None = None
        """By default the file that $ALG_MODEL_PRICING names."""

    uses_facts = True

    def __init__(self, config: Config, context: Context, loaded: PriceFile | None = None) -> None:
        super().__init__(config, context)
        path = config.pricing_file or os.environ.get(PRICING_VARIABLE)
        file = self._file = loaded or (
            read_price_file(Path(path)) if path else PriceFile(BUNDLED_CURRENCY, {})
        )
        self.currency = file.currency
        """None when a price file names none."""
        self._prices = PriceList(file.tariffs, bundled=self.currency == BUNDLED_CURRENCY)

    def start(self) -> None:
        if self.currency == BUNDLED_CURRENCY:
            threading.Thread(target=load_bundled_prices, name="load-prices", daemon=True).start()

    def replica(self) -> Callable[[Context], Processor]:
        """Carries the prices as they were loaded, since the file may have been edited by now."""
        return partial(type(self), self.config, loaded=self._file)

    def process(self, batch: Batch) -> Batch:
        metered: list[tuple[Facts, int | None]] = [
            (span.facts, span.start_ns) for span in batch.spans if span.facts.usage is not None
        ]
        metered += [(loose.facts, loose.event.time_ns) for loose in batch.events]
        metered += [(each.facts, each.start_ns or each.end_ns) for each in batch.declarations]
        price, now = self._prices.price, time.time_ns()
        for facts, time_ns in metered:
            if facts.usage is not None:
                facts.cost_picos = price(
                    facts.usage, facts.model, facts.request_model, facts.provider, time_ns or now
                )
        return batch
