"""Gives back the records of a prepared batch, without asking a store."""

from operator import itemgetter

from spanreel.model.batch import Batch, Resource, RunKey, Scope
from spanreel.model.run import Run
from spanreel.storage.prepared import Prepared
from spanreel.storage.record_rows import WHOLE_COLUMNS, RunRecords, decode_origin, from_rows
from spanreel.storage.run_rows import summary_of


def records_of(prepared: Prepared) -> Batch:
    """In their order. Of a record that the batch held twice, only the later copy comes back."""
    table = prepared.plain()
    origins = {number: decode_origin(encoded) for number, encoded in prepared.origins.items()}
    rows = zip(*(table[name].to_pylist() for name in WHOLE_COLUMNS), strict=True)
    runs = from_rows(rows, {0: (Resource(), Scope())} | origins).values()
    batch = Batch()
    for _, record in sorted((each for run in runs for each in run.latest.values()), key=itemgetter(0)):
        batch.add(record)
    return batch


def as_loaded(key: RunKey, batch: Batch, prepared: Prepared) -> tuple[Run, Batch]:
    """What `Store.load` gives for a run that consists of this batch, from which `prepared` was made."""
    received_ns = prepared.table["received_ns"][0].as_py()
    run = RunRecords(0, 0, received_ns, received_ns)
    for seq, record in enumerate(batch):
        run.add(seq, received_ns, record)
    records = run.batch()
    return summary_of(key, run, records), records
