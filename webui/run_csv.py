"""Writes runs as CSV that a spreadsheet opens as data, never as formulas."""

import csv
import io
from collections.abc import Iterable, Iterator

from spanreel.model.printable import printable
from spanreel.model.run import Run
from spanreel.webui.formatting import iso

_FIELDS = (
    *("id", "project_id", "name", "failure_tag", "agent_name", "model", "task_id", "session_key"),
    *("person_id", "duration_ms", "span_count", "llm_calls", "tool_calls", "input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "reasoning_tokens", "total_cost_micros", "unpriced_calls"),
    *("unmetered_calls", "pinned", "content_withheld", "user_text", "response_text"),
)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _encoded(rows: Iterable[Iterable[object]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue().encode()


def csv_chunks(pages: Iterable[list[Run]], currency: str | None, now_ns: int) -> Iterator[bytes]:
    # Without the byte-order mark, Excel reads the file in the machine's legacy encoding.
    yield "\ufeff".encode() + _encoded([("started_at", "status", *_FIELDS, "currency")])
    for runs in pages:
        yield _encoded(
            (iso(run.start_ns), run.status_at(now_ns), *(getattr(run, name) for name in _FIELDS), currency)
            for run in runs
        )
