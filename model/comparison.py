"""Compares two runs: their totals, their steps, and the first step at which they part."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import compress, count
from operator import attrgetter, ne
from typing import Literal

from msgspec import Struct

from spanreel.model.alignment import Match, common_items
from spanreel.model.batch import Batch
from spanreel.model.run import Run
from spanreel.model.steps import ASPECTS, Step, steps_of

DELTA_FIELDS = (
    "duration_ms",
    "input_tokens",
    "output_tokens",
    "total_tokens",
    "total_cost_micros",
    "span_count",
    "event_count",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "llm_calls",
    "tool_calls",
    "unpriced_calls",
)

_OUTCOMES = frozenset(("status", "result", "output"))
_aspects = attrgetter(*ASPECTS)

_Likeness = Callable[[Step], Hashable]

# Ways to tell that two steps are the same step, from the surest to the loosest.
_LIKENESS: tuple[_Likeness, ...] = (
    attrgetter("name", "traits", *ASPECTS),
    attrgetter("name", *ASPECTS),
    attrgetter("name", "tool", "arguments", "input"),
    attrgetter("name", "tool"),
    attrgetter("family"),
)
_UNCHANGED = 1


class Change(Struct, gc=False):
    field: str
    """One of `steps.ASPECTS`."""
    left: str | None
    right: str | None


class Pair(Struct, gc=False):
    """A step of the left run and its counterpart in the right. At most one of them is missing."""

    left: Step | None
    right: Step | None

    @property
    def step(self) -> Step:
        """The right step, or else the left."""
        step = self.right or self.left
        assert step is not None
        return step

    @property
    def kind(self) -> Literal["same", "changed", "inserted", "removed"]:
        if self.left is None or self.right is None:
            return "inserted" if self.left is None else "removed"
        return "same" if _aspects(self.left) == _aspects(self.right) else "changed"

    @property
    def changes(self) -> list[Change]:
        return [
            Change(name, getattr(self.left, name), getattr(self.right, name)) for name in self.changed_fields
        ]

    @property
    def changed_fields(self) -> list[str]:
        if self.left is None or self.right is None:
            return []
        return list(compress(ASPECTS, map(ne, _aspects(self.left), _aspects(self.right), strict=True)))

    @property
    def duration_delta_ms(self) -> int | None:
        return self.right.duration_ms - self.left.duration_ms if self.left and self.right else None


class Notice(Struct, frozen=True):
    """A reason to read a comparison with care."""

    code: str
    message: str


class Comparison(Struct):
    left: Run
    right: Run
    delta: dict[str, int]
    """Right minus left, for each of `DELTA_FIELDS`."""
    span_name_delta: dict[str, int]
    aligned_steps: list[Pair]
    """Steps paired by name and occurrence, in running order."""
    alignment: list[Pair]
    """Steps paired by what they did, in the order of the span tree."""
    divergence_index: int | None
    """The place in `alignment` where the runs first differ."""
    notices: list[Notice]

    @property
    def first_divergence(self) -> Pair | None:
        return None if self.divergence_index is None else self.alignment[self.divergence_index]


def compare(left: Run, left_records: Batch, right: Run, right_records: Batch) -> Comparison:
    # Content that only one side shows would look like a change in every step.
    content = not (left.content_withheld or right.content_withheld)
    left_steps, right_steps = (steps_of(each, content=content) for each in (left_records, right_records))
    names = Counter(step.name for step in right_steps)
    names.subtract(step.name for step in left_steps)
    alignment = _align(left_steps, right_steps)
    return Comparison(
        left,
        right,
        {name: getattr(right, name) - getattr(left, name) for name in DELTA_FIELDS},
        dict(sorted(names.items())),
        _by_occurrence(left_steps, right_steps),
        alignment,
        _first_divergence(alignment),
        _notices(left, right),
    )


def _by_occurrence(left: list[Step], right: list[Step]) -> list[Pair]:
    """Follows the right run. A step that only the left has comes after the one it followed there."""
    left, right = (sorted(steps, key=attrgetter("start_ns")) for steps in (left, right))
    right_labels = {step.label for step in right}
    left_by_label = {step.label: step for step in left}
    only_left: dict[str | None, list[Pair]] = {}
    previous = None
    for step in left:
        if step.label in right_labels:
            previous = step.label
        else:
            only_left.setdefault(previous, []).append(Pair(step, None))
    pairs = only_left.get(None, [])
    for step in right:
        pairs.append(Pair(left_by_label.get(step.label), step))
        pairs += only_left.get(step.label, ())
    return pairs


def _align(left: list[Step], right: list[Step]) -> list[Pair]:
    """The pairing with the fewest differences among those tried.

    Starting from the surest likeness finds an inserted call among its namesakes. But it may also pair a step
    with a far-off repeat of itself, where a looser start finds one step changed in place.
    """
    unchanged = _numbered(_LIKENESS[_UNCHANGED], left, right)
    fewest, best = len(left) + len(right) + 1, []
    earlier = None
    any_unchanged = not set(unchanged[0]).isdisjoint(unchanged[1])
    for first, likeness in enumerate(_LIKENESS[:-1]):
        # A start that matches nothing is the same as the next.
        if first <= _UNCHANGED and not any_unchanged:
            continue
        keys = unchanged if first == _UNCHANGED else _numbered(likeness, left, right)
        # A likeness that tells no fewer steps apart than the one before would give the same pairing.
        if keys != earlier:
            earlier = keys
            matches = _with_looser(common_items(*keys), _LIKENESS[first + 1 :], left, right)
            left_keys, right_keys = unchanged
            differences = len(left) + len(right) - len(matches)
            differences -= sum([left_keys[i] == right_keys[j] for i, j in matches])
            if differences < fewest:
                fewest, best = differences, matches
        # Starting from `_UNCHANGED` finds the most unchanged steps, so only more pairs could do better.
        all_paired = (first == _UNCHANGED or not any_unchanged) and len(matches) == min(len(left), len(right))
        if all_paired or fewest == abs(len(left) - len(right)):
            break
    pairs: list[Pair] = []
    i = j = 0
    for next_i, next_j in [*best, (len(left), len(right))]:
        if next_i > i or next_j > j:
            pairs += [Pair(step, None) for step in left[i:next_i]]
            pairs += [Pair(None, step) for step in right[j:next_j]]
        if next_i < len(left):
            pairs.append(Pair(left[next_i], right[next_j]))
        i, j = next_i + 1, next_j + 1
    return pairs


def _numbered(likeness: _Likeness, left: list[Step], right: list[Step]) -> list[list[int]]:
    """Both runs' steps as numbers that are equal when the steps are alike."""
    numbers: dict[Hashable, int] = {}
    unused = count()
    return [
        list(map(numbers.setdefault, map(likeness, steps), unused, strict=False)) for steps in (left, right)
    ]


def _with_looser(
    matches: list[Match], looser: Sequence[_Likeness], left: list[Step], right: list[Step]
) -> list[Match]:
    """Adds the matches by each likeness in turn, within the gaps that the surer ones leave."""
    if not looser:
        return matches
    likeness, found = looser[0], []
    i = j = 0
    for next_i, next_j in [*matches, (len(left), len(right))]:
        if next_i > i and next_j > j:
            gap = left[i:next_i], right[j:next_j]
            alike = common_items(list(map(likeness, gap[0])), list(map(likeness, gap[1])))
            found += [(i + a, j + b) for a, b in _with_looser(alike, looser[1:], *gap)]
        i, j = next_i + 1, next_j + 1
    return sorted(matches + found) if found else matches


def _first_divergence(alignment: list[Pair]) -> int | None:
    """A span that only ends differently is passed over for a difference inside it, which came first."""
    found = None
    depth = -1
    for index, pair in enumerate(alignment):
        if pair.step.depth <= depth:
            break
        if pair.kind != "same":
            found, depth = index, pair.step.depth
            if pair.kind != "changed" or any(change.field not in _OUTCOMES for change in pair.changes):
                break
    return found


def _notices(left: Run, right: Run) -> list[Notice]:
    rules = (
        (
            left.task_fingerprint != right.task_fingerprint,
            "different_tasks",
            "The task fingerprints differ, so these runs may not have had the same job to do.",
        ),
        (
            left.content_withheld or right.content_withheld,
            "content_withheld",
            "Content is withheld, so arguments, results and messages were not compared.",
        ),
        (
            left.unpriced_calls or right.unpriced_calls,
            "unpriced_calls",
            "Some calls have no price, and the difference in cost leaves them out.",
        ),
    )
    return [Notice(code, message) for applies, code, message in rules if applies]
