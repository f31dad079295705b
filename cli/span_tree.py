"""Prints a run's spans as a tree."""

from spanreel.cli import figures
from spanreel.cli.figures import Document
from spanreel.cli.output import note
from spanreel.cli.table import Column, Tinted, print_table
from spanreel.model.batch import Span
from spanreel.model.tree import walk
from spanreel.webui.formatting import count, duration, plural

_DEEPEST_DRAWN = 12
"""Further down, a span shows its depth as a number, so that lines stay short in a chain of any length."""

_COLUMNS = (
    Column("SPAN", shrinks=True),
    Column("STATUS"),
    Column("START", right=True, spare=3),
    Column("DURATION", right=True),
    Column("TOKENS", right=True, spare=2),
    Column("COST", right=True, spare=1),
    Column("ID", spare=4),
)


def print_span_tree(bundle: Document, currency: str | None, max_depth: int | None) -> None:
    run, by_id = bundle["run"], {span["id"]: span for span in bundle["spans"]}
    walked = walk(
        Span("", "", id, span["parent_span_id"], "", span["start_ns"], span["end_ns"])
        for id, span in by_id.items()
    )
    shown = [(by_id[span.id], depth) for span, depth in walked if max_depth is None or depth <= max_depth]
    branches = _branches([depth for _, depth in shown])
    rows = (_row(span, branch, run, currency) for (span, _), branch in zip(shown, branches, strict=True))
    print_table(_COLUMNS, rows)
    if hidden := len(walked) - len(shown):
        note(f"Not shown: {plural(hidden, 'span')} below --depth.")


def _branches(depths: list[int]) -> list[str]:
    """Read from the bottom up, a level's line goes on until a span further out ends it."""
    branches: list[str] = []
    continues: list[bool] = []
    for depth in reversed(depths):
        del continues[depth + 1 :]
        continues += [False] * (depth + 1 - len(continues))
        trunk = "".join("│ " if goes_on else "  " for goes_on in continues[1 : min(depth, _DEEPEST_DRAWN)])
        twig = f"[{depth}] " if depth > _DEEPEST_DRAWN else "├ " if continues[depth] else "└ "
        branches.append(trunk + twig if depth else "")
        continues[depth] = True
    return branches[::-1]


def _row(span: Document, branch: str, run: Document, currency: str | None) -> list[object]:
    subject = span.get("tool_name") or (span.get("model") if span["role"] == "llm" else None)
    name = f"{span['name']} ({subject})" if subject and subject not in span["name"].split() else span["name"]
    is_evidence = span["id"] == (run["failure_evidence"] or {}).get("span_id")
    is_open = span["end_ns"] is None
    tokens = cost = None
    if usage := span.get("usage"):
        tokens = f"{count(usage['input_tokens'])}/{count(usage['output_tokens'])}"
        cost = "unpriced" if span["cost_micros"] is None else figures.amount(span["cost_micros"], currency)
    word = "running" if is_open and span["status"] == "ok" else span["status"]
    return [
        Tinted(branch + name, "red" if is_evidence else None),
        figures.status(word),
        duration(max(span["start_ns"] - run["start_ns"], 0) / 1e6),
        None if is_open else duration(max(span["end_ns"] - span["start_ns"], 0) / 1e6),
        tokens,
        cost,
        span["id"],
    ]
