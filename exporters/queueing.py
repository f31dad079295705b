"""What the exporters that have a queue on disk share: its place, its settings, its gauges and its log."""

import logging
import re
import time
from typing import Annotated
from urllib.parse import quote

from msgspec import Meta

from spanreel.model.component import Context
from spanreel.model.errors import ConfigError
from spanreel.model.settings import MIB, Settings
from spanreel.storage.outbox import Outbox

log = logging.getLogger("spanreel.exporters")

FOLDER = "queues"

Megabytes = Annotated[float, Meta(gt=0, le=2**30)]
Duration = float | str
"""Seconds, or text such as `500ms` or `1m30s`."""

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|$)")
_LOG_AGAIN_SECONDS = 30


class QueueSettings(Settings, frozen=True):
    max_megabytes: Megabytes = 1024


def seconds(duration: Duration, setting: str) -> float:
    total = duration
    if isinstance(total, str):
        terms = [] if _TERM.sub("", total).strip() else _TERM.findall(total)
        total = sum(float(number) * _UNITS[unit or "s"] for number, unit in terms)
    if not 0 < total <= 24 * _UNITS["h"]:
        raise ConfigError(f"{setting} is not a duration of up to 24h. Write it like 500ms, 10s or 5m.")
    return total


def open_queue(context: Context, signal: str, settings: QueueSettings) -> Outbox:
    path = context.data_dir / FOLDER / f"{quote(context.id, safe='')}.{signal}.sqlite"
    outbox = Outbox(path, int(settings.max_megabytes * MIB), context.id)
    labels = {"exporter": context.id, "signal": signal}
    context.meter.gauge("export_queue_records", lambda: outbox.records, **labels)
    context.meter.gauge("export_queue_bytes", lambda: outbox.room, **labels)
    return outbox


class Report:
    """Counts what becomes of one queue's records, and logs each kind of trouble at most twice a minute."""

    def __init__(self, context: Context, signal: str) -> None:
        self._meter, self._id = context.meter, context.id
        self._labels = {"exporter": context.id, "signal": signal}
        self._logged: dict[str, float] = {}

    def exported(self, records: int) -> None:
        self._meter.count("exported_records", records, **self._labels)

    def failed(self, reason: str, text: str) -> None:
        self._meter.count("export_failures", 1, reason=reason, **self._labels)
        self._warn(f"failed {reason}", f"{text} What is queued is kept.")

    def dropped(self, records: int, reason: str, text: str) -> None:
        self._meter.count("export_dropped_records", records, reason=reason, **self._labels)
        self._warn(f"dropped {reason}", f"{records:,} record(s) are dropped. {text}" if records else text)

    def _warn(self, kind: str, text: str) -> None:
        now = time.monotonic()
        if kind not in self._logged or now - self._logged[kind] > _LOG_AGAIN_SECONDS:
            self._logged[kind] = now
            log.warning("Exporter %s, %s: %s", self._id, self._labels["signal"], text)
