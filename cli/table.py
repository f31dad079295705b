"""Prints tables: fitted to a terminal, and whole in a pipe. A row is always one line."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from spanreel.cli.output import one_line, print_lines, styled

EMPTY = "-"

_GAP = "  "
_NARROWEST = 12
_READABLE = 28
"""A spare column is left out rather than have others cut to less than this."""
_WIDEST_PADDING = 64
"""In a pipe, a longer cell pushes its own row out rather than widen every row."""


class Column(NamedTuple):
    title: str
    right: bool = False
    shrinks: bool = False
    """A narrow terminal may cut its cells short. Ids and numbers are never cut."""
    spare: int = 0
    """A narrow terminal takes the lowest first, and leaves out those with no room, but never one with 0."""


class Tinted(NamedTuple):
    text: str
    color: str | None


def print_table(columns: Sequence[Column | str], rows: Iterable[Sequence[object]]) -> None:
    heads = [Column(column, shrinks=True) if isinstance(column, str) else column for column in columns]
    table = [[_cell(head.title) for head in heads], *([*map(_cell, row)] for row in rows)]
    widths = {index: max(cell_len(row[index].text) for row in table) for index in range(len(heads))}
    fitted = sys.stdout.isatty()
    if fitted:
        widths = _fitted(heads, widths, shutil.get_terminal_size().columns)
    else:
        widths = {index: min(width, _WIDEST_PADDING) for index, width in widths.items()}

    def line(row: list[Tinted]) -> str:
        cells = (_padded(row[index], heads[index], width, fitted) for index, width in widths.items())
        return _GAP.join(cells).rstrip()

    print_lines([styled(line(table[0]), bold=True), *map(line, table[1:])])


def _cell(value: object) -> Tinted:
    text, color = value if isinstance(value, Tinted) else (value, None)
    return Tinted(EMPTY if text is None or text == "" else one_line(text), color)


def _fitted(columns: list[Column], widths: dict[int, int], room: int) -> dict[int, int]:
    """The widths of the columns to show."""

    def capped(shown: list[int], cap: int) -> dict[int, int]:
        return {i: min(widths[i], cap) if columns[i].shrinks else widths[i] for i in sorted(shown)}

    def fits(shown: list[int], cap: int) -> bool:
        return sum(capped(shown, cap).values()) + len(_GAP) * (len(shown) - 1) <= room

    shown: list[int] = []
    for index in sorted(widths, key=lambda index: columns[index].spare):
        if not columns[index].spare or fits([*shown, index], _READABLE):
            shown.append(index)
    return capped(shown, next((cap for cap in range(room, _NARROWEST, -1) if fits(shown, cap)), _NARROWEST))


def _padded(cell: Tinted, column: Column, width: int, cut: bool) -> str:
    text = cell.text
    if cut and cell_len(text) > width:
        text = set_cell_size(text, width - 1) + "…"
    padding = " " * (width - cell_len(text))
    text = styled(text, fg=cell.color) if cell.color else text
    return padding + text if column.right else text + padding
