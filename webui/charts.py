"""Works out the geometry of charts over time. `templates/parts/chart.html` draws it as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from spanreel.webui.formatting import moment

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS_IN_SECONDS = (
    *(1, 5, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14, 28, 91, 364, 3640)),
)
_MOST_BUCKETS = 40
_FEWEST_BUCKETS = 12


class TimeAxis(Struct):
    step_ns: int
    starts: range

    def label(self, ns: int) -> str:
        """As short as tells the buckets apart, in UTC."""
        step, length = self.step_ns / 1e9, self.step_ns * len(self.starts) / 1e9
        if step >= _DAY:
            return f"{moment(ns):%b %d, %Y}" if length > 300 * _DAY else f"{moment(ns):%b %d}"
        if length > 1.25 * _DAY:
            return f"{moment(ns):%b %d %H:%M}"
        return f"{moment(ns):%H:%M:%S}" if step < _MINUTE else f"{moment(ns):%H:%M}"


def time_axis(first_ns: int, last_ns: int) -> TimeAxis:
    """Round buckets that cover both times."""
    last_ns = max(first_ns, last_ns)
    steps = (seconds * 10**9 for seconds in _STEPS_IN_SECONDS)
    step = next(step for step in steps if last_ns // step - first_ns // step < _MOST_BUCKETS)
    last = last_ns // step
    first = max(min(first_ns // step, last - _FEWEST_BUCKETS + 1), 0)
    return TimeAxis(step, range(first * step, (last + 1) * step, step))


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, 20 and so on, at any scale, that is no less."""
    if least <= 0:
        return 1
    scale: float = 10.0 ** math.floor(math.log10(least))
    return next(factor * scale for factor in (1, 2, 5, 10) if factor * scale >= least)


class Series(Struct):
    name: str
    colour: str
    """A class of the stylesheet."""
    values: Mapping[int, int]
    """By the start of the bucket."""
    url: str | None = None
    total: str = ""


class Mark(Struct):
    colour: str
    top: float
    """This and the rest are percentages of the plot's height, from its top."""
    height: float = 0
    previous_top: float | None = None
    """Where a line comes from."""


class Column(Struct):
    start_ns: int
    marks: list[Mark]
    reading: str


class Chart(Struct):
    axis: TimeAxis
    series: Sequence[Series]
    columns: list[Column]
    grid: list[tuple[float, str]]
    stacked: bool


def chart(
    axis: TimeAxis,
    series: Sequence[Series],
    exact: Callable[[int], str],
    short: Callable[[float], str],
    *,
    stacked: bool = True,
) -> Chart:
    """Bars on top of each other, or else lines. `exact` writes a value, and `short` a label of the scale."""
    height = sum if stacked else max
    highest = max(height([0, *(s.values.get(start, 0) for s in series)]) for start in axis.starts)
    step = max(round_step(highest / 4), 1)
    lines = max(math.ceil(highest / step), 1)
    unit = 100 / (step * lines)
    columns = []
    for start in axis.starts:
        present = [s for s in series if (s.values.get(start) if stacked else start in s.values)]
        marks, floor = [], 100.0
        for each in present:
            size, before = each.values[start] * unit, each.values.get(start - axis.step_ns)
            if stacked:
                # However small a value is, it must show.
                size = max(size, 1)
                floor -= size
                marks.append(Mark(each.colour, floor, size))
            else:
                marks.append(
                    Mark(each.colour, 100 - size, 0, None if before is None else 100 - before * unit)
                )
        readings = (f"{each.name} {exact(each.values[start])}" for each in present)
        columns.append(Column(start, marks, " · ".join((axis.label(start), *readings))))
    grid = [(100 - 100 * line / lines, short(line * step) if line else "0") for line in range(lines + 1)]
    return Chart(axis, series, columns, grid, stacked)
