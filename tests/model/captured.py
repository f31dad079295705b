"""The framework captures, decoded."""

import json
from pathlib import Path

from spanreel.model.batch import Batch
from spanreel.proto.otlp import decode_logs, decode_traces

CAPTURES = sorted(path.parent for path in Path(__file__).parents[1].glob("fixtures/frameworks/*/truth.json"))


def captured(folder):
    """All the records of a capture in one batch, and its true values."""
    batch = Batch()
    for path in sorted(folder.glob("*[0-9].*")):
        decode = decode_logs if path.name.startswith("logs") else decode_traces
        for record in decode(path.read_bytes(), "json" if path.suffix == ".json" else "protobuf").batch:
            batch.add(record)
    return batch, json.loads((folder / "truth.json").read_bytes())
