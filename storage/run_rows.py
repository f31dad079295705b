"""Turns a run's records into its row of the `runs` table: columns to search by, and the whole summary."""

import logging
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, TypeGuard

import pyarrow as pa
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from spanreel.model.batch import Batch, RunKey
from spanreel.model.run import Run
from spanreel.model.summary import summarize
from spanreel.storage.record_rows import RunRecords, digest

log = logging.getLogger(__name__)

USAGE = (
    "llm_calls",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost_picos",
    "unpriced_calls",
)
"""What is summed over calls."""

_NAMES = (
    *("project_id", "id", "name", "status", "failure_tag", "task_id", "task_fingerprint", "agent_name"),
    *("model", "session_key", "person_id", "copy_of"),
)
_NUMBERS = (
    *("start_ns", "end_ns", "last_heard_ns", "duration_ms", "span_count", "event_count", "tool_calls"),
    *("unmetered_calls", "total_tokens"),
)
# A double holds every whole number of picos up to 9,000 units, and rounds to the right micro far beyond.
_USAGE_FIELDS = [(name, pa.float64() if name == "cost_picos" else pa.int64()) for name in USAGE]
_CALL = pa.struct([("twin", pa.int64()), ("duration_ns", pa.int64()), ("model", pa.string()), *_USAGE_FIELDS])
_TOOL = pa.struct([("name", pa.string()), ("calls", pa.int64()), ("failures", pa.int64())])

SCHEMA = pa.schema(
    [
        *((name, pa.int64()) for name in ("first_seq", "last_seq", "run_hash")),
        *((name, pa.string()) for name in _NAMES),
        *((name, pa.int64()) for name in _NUMBERS),
        ("pinned", pa.bool_()),
        ("generated_root", pa.bool_()),
        ("labels", pa.list_(pa.string())),
        *_USAGE_FIELDS,
        ("calls", pa.list_(_CALL)),
        ("twins", pa.list_(pa.int64())),
        ("models", pa.list_(pa.string())),
        ("tools", pa.list_(_TOOL)),
        ("search_names", pa.string()),
        ("search_text", pa.string()),
        ("user_text", pa.string()),
        ("response_text", pa.string()),
        ("summary", pa.string()),
    ]
)

_plain_columns = attrgetter(*_NAMES, *_NUMBERS, "pinned", "generated_root", "labels")
_tokens = attrgetter(*USAGE[:6])
_searched_names = attrgetter(
    "id", "name", "failure_tag", "task_id", "agent_name", "model", "session_key", "person_id"
)

_decode_run = Decoder(Run).decode

TEXTS = ("user_text", "response_text")
"""The summary lacks these columns, so that they are stored once."""


def decode_run(summary: str, user_text: str | None, response_text: str | None) -> Run:
    run = _decode_run(summary)
    run.user_text, run.response_text = user_text, response_text
    return run


def summary_of(key: RunKey, records: RunRecords, batch: Batch) -> Run:
    try:
        run = summarize(batch)
    except Exception:
        # The records are already acknowledged, so one odd run must not keep all the others from being listed.
        log.exception("Run %r could not be summarised. Please report this.", key[1])
        run = Run(project_id=key[0], id=key[1], status="unreadable", span_count=len(batch.spans))
    run.created_ns, run.updated_ns = records.created_ns, records.updated_ns
    if not run.start_ns:
        run.start_ns, run.end_ns = run.created_ns, max(run.end_ns, run.created_ns)
    return run


def rows_of(runs: Mapping[RunKey, RunRecords]) -> list[tuple[Any, ...]]:
    return [
        (records.first_seq, records.last_seq, *row_of(summary_of(key, records, records.batch())))
        for key, records in runs.items()
    ]


def twin_digest(project_id: str, twin_key: str) -> int:
    return digest(f"{project_id}\n{twin_key}")


def row_of(run: Run) -> tuple[Any, ...]:
    """The columns from `run_hash` on."""
    calls = [
        (
            twin_digest(run.project_id, call.twin_key) if call.twin_key else 0,
            call.duration_ns,
            call.model,
            *_tokens(call),
            float(call.cost_picos),
            call.unpriced_calls,
        )
        for call in run.calls
    ]
    return (
        *(digest(run.id), *_plain_columns(run)),
        *(*_tokens(run), float(run.cost_picos), run.unpriced_calls, calls),
        list({call[0] for call in calls if call[0]}),
        list({call[2] for call in calls if call[2]}),
        [(tool.name, tool.calls, tool.failures) for tool in run.tools],
        "\n".join(filter(None, _searched_names(run))).casefold(),
        "\n".join([*filter(_folds_longer, (run.user_text, run.response_text)), *run.labels]).casefold(),
        run.user_text,
        run.response_text,
        encode(replace(run, user_text=None, response_text=None)),
    )


def _folds_longer(text: str | None) -> TypeGuard[str]:
    """A search ignores case letter by letter, so for `ß` and its like it needs a folded copy."""
    return text is not None and not text.isascii() and len(text.casefold()) != len(text)
