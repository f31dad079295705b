"""Prints a comparison of two runs: their totals, where they first part, and their steps side by side."""

from collections.abc import Callable, Iterator
from itertools import groupby

from spanreel.cli import figures
from spanreel.cli.figures import Document
from spanreel.cli.output import note, one_line, print_fields, print_lines, styled
from spanreel.cli.run_report import shortened
from spanreel.cli.table import Column, Tinted, print_table
from spanreel.webui.formatting import count, duration, plural

_MARKS = {
    "same": ("=", None),
    "changed": ("~", "yellow"),
    "inserted": ("+", "green"),
    "removed": ("-", "red"),
}
_COUNTS = {
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "llm_calls": "Model calls",
    "tool_calls": "Tool calls",
    "span_count": "Spans",
    "event_count": "Events",
}
_CONTEXT_STEPS = 2
_CONTEXT_CHARACTERS = 80
_DEEPEST_INDENT = 8


def print_comparison(comparison: Document, currency: str | None, every_step: bool) -> None:
    _print_totals(comparison, currency)
    if divergence := comparison["first_divergence"]:
        _print_divergence(divergence)
    else:
        print_lines(["", "The runs took the same steps, with the same results."])
    if divergence or every_step:
        print_lines([""])
        columns = (
            Column(" "),
            Column("STEP", shrinks=True),
            Column("LEFT"),
            Column("RIGHT"),
            Column("TIME", right=True, spare=1),
            Column("CHANGED", shrinks=True),
        )
        print_table(columns, _step_rows(comparison["alignment"], every_step))
    for notice in comparison["notices"]:
        note(notice["message"])


def _signed(delta: int, spell: Callable[[int], str]) -> str | None:
    return f"{'+' if delta > 0 else '-'}{spell(abs(delta))}" if delta else None


def _print_totals(comparison: Document, currency: str | None) -> None:
    runs, delta = (comparison["left"], comparison["right"]), comparison["delta"]
    print_fields([("Left", runs[0]["id"]), ("Right", runs[1]["id"])])
    print_lines([""])

    def row(title: str, name: str, spell: Callable[[int], str]) -> list[object]:
        return [title, *(spell(run[name]) for run in runs), _signed(delta[name], spell)]

    more_cost = _signed(delta["total_cost_micros"], lambda micros: figures.amount(micros, currency))
    rows: list[list[object]] = [
        ["Status", *(figures.status(run["status"], run["failure_tag"]) for run in runs), None],
        row("Duration", "duration_ms", duration),
        ["Cost", *(figures.cost(run, currency) for run in runs), more_cost],
        *(row(title, name, count) for name, title in _COUNTS.items()),
    ]
    print_table([Column(" "), *(Column(title, right=True) for title in ("LEFT", "RIGHT", "CHANGE"))], rows)


def _label(step: Document) -> str:
    tool, words = step["tool_name"], step["step"].rpartition("#")[0].split()
    return str(f"{step['step']} ({tool})" if tool and tool not in words else step["step"])


def _print_divergence(step: Document) -> None:
    what = {
        "changed": "changed",
        "inserted": "is only in the right run",
        "removed": "is only in the left run",
    }
    title = f"First divergence: {_label(step)} {what[step['kind']]}"
    print_lines(["", styled(one_line(title), bold=True)])
    if step["kind"] != "changed":
        alone = step["right"] or step["left"]
        shown = ("status", "model", "arguments", "result", "input", "output")
        print_fields(((name, shortened(alone[name])) for name in shown), indent="  ")
    print_fields(
        (
            (f"{change['field']}, {side}", shortened(_side(change["diff"], kind)) or "(none)")
            for change in step["changes"]
            for side, kind in (("left", "removed"), ("right", "added"))
        ),
        indent="  ",
    )


def _side(pieces: list[Document], own_kind: str) -> str:
    """One side's text, without the middle of long stretches that both sides have."""
    texts = []
    for piece in pieces:
        text = piece["text"]
        if piece["kind"] == "same" and len(text) > 3 * _CONTEXT_CHARACTERS:
            text = f"{text[:_CONTEXT_CHARACTERS]} … {text[-_CONTEXT_CHARACTERS:]}"
        if piece["kind"] in ("same", own_kind):
            texts.append(text)
    return "".join(texts)


def _step_rows(steps: list[Document], every_step: bool) -> Iterator[list[object]]:
    for same, group in groupby(steps, lambda step: step["kind"] == "same"):
        rows = list(map(_step_row, group))
        if same and not every_step and (folded := len(rows) - 2 * _CONTEXT_STEPS) > 1:
            rows[_CONTEXT_STEPS:-_CONTEXT_STEPS] = [["=", f"… {plural(folded, 'more step')}", *"    "]]
        yield from rows


def _step_row(step: Document) -> list[object]:
    mark, color = _MARKS[step["kind"]]
    return [
        Tinted(mark, color),
        Tinted("  " * min(step["depth"], _DEEPEST_INDENT) + _label(step), color),
        step["left_status"],
        step["right_status"],
        _signed(step["duration_delta_ms"] or 0, duration),
        ", ".join(step["changed"]),
    ]
