"""The `parquet` exporter. Records wait on disk, so they are durable at once and files are few."""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from msgspec import Meta

from spanreel.exporters import parquet_rows
from spanreel.exporters.parquet_files import Destination
from spanreel.exporters.queueing import Duration, QueueSettings, Report, open_queue, seconds
from spanreel.model.batch import Batch, RunKey
from spanreel.model.component import Context, TwoStepExporter
from spanreel.model.errors import ConfigError
from spanreel.model.settings import MIB, Settings
from spanreel.storage.outbox import Entry

_FLUSH_BYTES = 64 * MIB
"""Of rows before compression, which are in memory while they are written."""
_FLUSH_ENTRIES = 16_384
_FLUSH_ROOM = 16 * MIB
"""A queue that has grown to this is written without waiting for the interval."""
_GATHER_SECONDS = 1
_MOST_RETRY_SECONDS = 30
_CLOSE_SECONDS = 1


class ParquetConfig(Settings, frozen=True):
    path: Annotated[str, Meta(pattern=r"^\s*[^\x00\s][^\x00]*$")]
    """A folder, or the URI of any pyarrow filesystem."""
    flush_interval: Duration = 300
    sending_queue: QueueSettings = QueueSettings()


class ParquetExporter(TwoStepExporter):
    Config = ParquetConfig

    def __init__(self, config: ParquetConfig, context: Context) -> None:
        super().__init__(config, context)
        self._interval = seconds(config.flush_interval, "flush_interval")
        self._flush_room = min(_FLUSH_ROOM, config.sending_queue.max_megabytes * MIB / 4)
        self._destination = Destination(config.path)
        self._report = Report(context, "records")
        self._change = threading.Condition()
        self._writer = threading.Thread(target=self._work, name="write-parquet", daemon=True)
        self._closing = self._closed = self._wanted = False

    def start(self) -> None:
        self._outbox = open_queue(self.context, "records", self.config.sending_queue)

    def serve(self) -> None:
        try:
            self._destination.check()
        except OSError as error:
            raise ConfigError(
                f"exporters.{self.context.id}: Can't write {self._destination.local}: {error.strerror}. "
                "Choose another path."
            ) from None
        self._writer.start()

    def close(self) -> None:
        """What is not written in time stays queued for the next start."""
        with self._change:
            self._closing = True
            self._change.notify()
        if self._writer.is_alive():
            self._writer.join(_CLOSE_SECONDS)
        self._closed = True
        self._outbox.close()

    def encoder(self) -> Callable[[Batch], Entry]:
        return parquet_rows.entry_of

    def deliver(self, encoded: Entry) -> None:
        try:
            self._outbox.put(encoded)
        except BaseException:
            self._wanted = True  # A queue that refuses entries must not wait for the interval.
            raise
        finally:
            with self._change:
                self._change.notify()

    def erase(self, keys: Collection[RunKey]) -> str | None:
        self._outbox.erase({id for _, id in keys}, partial(parquet_rows.without, frozenset(keys)))
        return f"the files that the exporter {self.context.id} has written"

    def _work(self) -> None:
        flushed_at, retry_seconds = -math.inf, 0
        while not self._closed:
            with self._change:
                self._change.wait_for(lambda: self._closing, retry_seconds)
                self._change.wait_for(lambda: self._closing or self._outbox.records)
                # After a quiet spell the first records are written soon, so that a new set-up shows results.
                wait = max(
                    flushed_at + self._interval - time.monotonic(), min(_GATHER_SECONDS, self._interval)
                )
                self._change.wait_for(self._is_urgent, 0 if retry_seconds else wait)
                self._wanted = False
            try:
                while self._flush() and not self._closed:
                    pass
                flushed_at, retry_seconds = time.monotonic(), 0
            except Exception as error:
                if not self._closed:
                    cause = self._destination.cause(error)
                    self._report.failed("unavailable", f"Can't write to `path`: {cause}.")
                retry_seconds = min(2 * retry_seconds or 1, _MOST_RETRY_SECONDS)
            if self._closing and (retry_seconds or not self._outbox.records):
                return

    def _is_urgent(self) -> bool:
        return self._closing or self._wanted or self._outbox.room >= self._flush_room

    def _flush(self) -> bool:
        """Writes the oldest entries, and tells whether they were as many as one flush can take.

        Files are named after the first entry, so a flush repeated after a fault replaces its own files.
        """
        ids, size = [], 0
        for head in self._outbox.heads(0, _FLUSH_ENTRIES):
            ids.append(head.id)
            if (size := size + head.size) >= _FLUSH_BYTES:
                break
        if entries := self._outbox.entries(ids):
            table = parquet_rows.table_of(entries)
            received = datetime.fromtimestamp(table["received_ns"][0].as_py() // 10**9, UTC)
            first = hashlib.sha256(entries[0].body).digest()
            for folder, rows in parquet_rows.partitions(table):
                # Two projects share a folder where names ignore case.
                digest = hashlib.sha256(first + folder.encode()).hexdigest()[:16]
                self._destination.write(folder, f"{received:%Y%m%dT%H%M%S}-{digest}", rows)
            self._outbox.remove(ids)
            self._report.exported(len(table))
        return size >= _FLUSH_BYTES or len(ids) == _FLUSH_ENTRIES
