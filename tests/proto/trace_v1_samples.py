"""The files that Agent Loop Guard wrote, and the published schema to check documents against."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator

FOLDER = Path(__file__).parent.parent / "fixtures" / "trace-v1"
SCHEMA = json.loads((Path(__file__).parents[2] / "proto" / "trace_v1.schema.json").read_text("utf-8"))


def sample(name):
    return json.loads((FOLDER / name).read_text("utf-8"))


def sample_lines(name):
    return [json.loads(line) for line in (FOLDER / name).read_text("utf-8").splitlines()]


def validate(document, definition):
    Draft202012Validator({**SCHEMA, "$ref": f"#/$defs/{definition}"}).validate(document)
