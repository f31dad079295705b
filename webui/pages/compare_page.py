"""Two runs side by side: their totals, their aligned steps, and the words that changed."""

from flask import Blueprint, Response, redirect, request
from msgspec import Struct
from werkzeug.wrappers import Response as BaseResponse

from spanreel.model.comparison import Comparison, Pair
from spanreel.model.errors import BadInput, NotFound
from spanreel.model.facts import UNFAILED_SPAN_STATUSES
from spanreel.model.steps import Step
from spanreel.service.runs import Runs
from spanreel.webui import run_query
from spanreel.webui.exchange import project_argument
from spanreel.webui.guard import backend, caller, requires
from spanreel.webui.links import compare_url
from spanreel.webui.long_text import render
from spanreel.webui.pages.layout import needs_store

blueprint = Blueprint("compare_page", __name__)
blueprint.before_request(needs_store)

_ROWS_A_PAGE = 300
_CHANGED_CHARACTERS_A_PAGE = 200_000
_CONTEXT = 3
_SHORTEST_FOLD = 10


class Line(Struct):
    index: int
    pair: Pair | None
    """None stands for `folded` steps that are the same in both runs."""
    folded: int = 0


class Scale(Struct):
    """One scale for both timelines, each from its own start."""

    left_ns: int
    right_ns: int
    length_ms: float

    def bar(self, step: Step, side: str) -> tuple[float, float]:
        """Its start and width, as percentages."""
        start_ms = max(step.start_ns - (self.left_ns if side == "left" else self.right_ns), 0) / 1e6
        width = max(100 * step.duration_ms / self.length_ms, 0.8)
        return round(min(100 * start_ms / self.length_ms, 100 - width), 2), round(width, 2)


def _scale(comparison: Comparison) -> Scale:
    starts, length_ms = [], 1.0
    for steps in ([p.left for p in comparison.alignment], [p.right for p in comparison.alignment]):
        timed = [step for step in steps if step and step.start_ns]
        starts.append(min((step.start_ns for step in timed), default=0))
        length_ms = max([length_ms, *((s.start_ns - starts[-1]) / 1e6 + s.duration_ms for s in timed)])
    return Scale(starts[0], starts[1], length_ms)


def _lines(pairs: list[Pair], kinds: list[str], first: int, fold: bool) -> tuple[list[Line], int | None]:
    """One page of rows, and where the next begins."""
    lines: list[Line] = []
    index, characters = first, 0
    while index < len(pairs) and len(lines) < _ROWS_A_PAGE and characters < _CHANGED_CHARACTERS_A_PAGE:
        end = index
        while fold and end < len(pairs) and kinds[end] == "same":
            end += 1
        if end - index >= _SHORTEST_FOLD + 2 * _CONTEXT:
            lines += [Line(at, pairs[at]) for at in range(index, index + _CONTEXT)]
            lines.append(Line(index + _CONTEXT, None, end - index - 2 * _CONTEXT))
            index = end - _CONTEXT
        lines.append(Line(index, pairs[index]))
        characters += sum(len(change.left or "") + len(change.right or "") for change in pairs[index].changes)
        index += 1
    return lines, index if index < len(pairs) else None


@blueprint.get("/compare")
@requires("agents:read")
def show() -> Response:
    arguments = request.args
    if not (arguments.get("left") and arguments.get("right")):
        raise BadInput("A comparison needs two runs. Tick them in the list of runs.")
    runs = Runs(backend(), caller())
    left, right = (
        runs.resolve(arguments[side], arguments.get(f"{side}_project_id") or project_argument())
        for side in ("left", "right")
    )
    comparison = runs.compare(left, right)
    kinds: list[str] = [pair.kind for pair in comparison.alignment]
    first = run_query.argument(arguments, "from", run_query.whole_number) or 0
    lines, following = _lines(comparison.alignment, kinds, first, fold="unfolded" not in arguments)
    return render(
        "compare.html",
        comparison=comparison,
        counts={kind: kinds.count(kind) for kind in ("changed", "inserted", "removed", "same")},
        lines=lines,
        following=following,
        unfailed=UNFAILED_SPAN_STATUSES,
        scale=_scale(comparison),
    )


@blueprint.get("/run/known-good")
@requires("agents:read")
def known_good() -> BaseResponse:
    """Looked up only when asked for, so that it costs the run's page nothing."""
    runs = Runs(backend(), caller())
    run = runs.summary(request.args["id"], project_argument())
    good = runs.known_good(run)
    if good is None:
        raise NotFound(
            "No other run of this task is pinned or successful. "
            "Pin one that went well, or tick any two runs in the list to compare them."
        )
    return redirect(compare_url(run.project_id, good.id, run.id))
