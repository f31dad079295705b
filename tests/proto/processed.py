"""Batches with their facts read, tagged and priced, as a store holds them."""

from functools import cache
from pathlib import Path

from spanreel.collector.processors.cost import CostProcessor
from spanreel.collector.processors.tagging import TaggingProcessor
from spanreel.model.batch import Batch
from spanreel.model.component import Context
from spanreel.model.conventions.reader import FactReader
from spanreel.model.settings import ConventionSettings
from spanreel.proto.otlp import decode_logs, decode_traces

CAPTURES = sorted(
    path for path in (Path(__file__).parents[1] / "fixtures/frameworks").iterdir() if path.is_dir()
)


@cache
def _processors():
    context = Context(data_dir=Path())
    return [kind(kind.Config(), context) for kind in (TaggingProcessor, CostProcessor)]


def processed(batch):
    FactReader(ConventionSettings()).read(batch)
    for processor in _processors():
        batch = processor.process(batch)
    return batch


def captured_runs(folder):
    """The records of each run that a framework sent, in the order the runs began."""
    runs = {}
    for path in sorted(folder.iterdir()):
        if path.name != "truth.json":
            decode = decode_logs if path.name.startswith("logs") else decode_traces
            for record in decode(path.read_bytes(), "json" if path.suffix == ".json" else "protobuf").batch:
                runs.setdefault(record.run_id, Batch()).add(record)
    with_spans = [processed(records) for records in runs.values() if records.spans]
    return sorted(with_spans, key=lambda records: min(span.start_ns for span in records.spans))
