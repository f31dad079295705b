"""The `cost` processor: puts a price on every record that reports token usage."""

import os
import threading
import time
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from spanreel.collector.yaml_file import load_yaml
from spanreel.model.batch import Batch
from spanreel.model.component import Context, Processor
from spanreel.model.facts import Facts
from spanreel.model.pricing import PriceList, flat_tariff, load_bundled_prices
from spanreel.model.settings import Settings

PRICING_VARIABLE = "ALG_MODEL_PRICING"

Rate = Annotated[int, Meta(ge=0)]


class _Row(Struct):
    input_micros_per_million: Rate = 0
    output_micros_per_million: Rate = 0
    cache_read_micros_per_million: Rate | None = None
    cache_write_micros_per_million: Rate | None = None


class _PriceFile(Struct):
    models: dict[str, _Row] = {}
    currency: str | None = None


class CostProcessor(Processor):
    class Config(Settings, frozen=True):
        pricing_file: str | None = None
        """By default the file that $ALG_MODEL_PRICING names."""

    uses_facts = True

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        path = config.pricing_file or os.environ.get(PRICING_VARIABLE)
        file = load_yaml(Path(path), _PriceFile) if path else _PriceFile(currency="USD")
        self.currency = file.currency and file.currency.strip().upper()
        """None when a price file names none."""
        own = {
            name: flat_tariff(
                row.input_micros_per_million,
                row.output_micros_per_million,
                row.cache_read_micros_per_million,
                row.cache_write_micros_per_million,
            )
            for name, row in file.models.items()
        }
        self._prices = PriceList(own, bundled=self.currency == "USD")

    def start(self) -> None:
        if self.currency == "USD":
            threading.Thread(target=load_bundled_prices, name="load-prices", daemon=True).start()

    def process(self, batch: Batch) -> Batch:
        now = time.time_ns()
        metered: list[tuple[Facts, int | None]] = [
            (s.facts, s.start_ns) for s in batch.spans if s.facts.usage
        ]
        metered += [(loose.facts, loose.event.time_ns) for loose in batch.events]
        metered += [(declared.facts, declared.start_ns or declared.end_ns) for declared in batch.declarations]
        price = self._prices.price
        for facts, time_ns in metered:
            if facts.usage is not None:
                facts.cost_picos = price(
                    facts.usage, facts.model, facts.request_model, facts.provider, time_ns or now
                )
        return batch
