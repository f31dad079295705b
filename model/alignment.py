"""Finds what two sequences have in common, in order, in time that grows with their length."""

from collections.abc import Hashable, Sequence
from itertools import compress, count
from operator import ne

WINDOW = 8192
"""Sequences that differ over at most this many items get a longest match. Longer ones go window by window."""

Match = tuple[int, int]


def shared_ends(left: Sequence[Hashable], right: Sequence[Hashable]) -> tuple[int, int]:
    """How many items the two start with alike, and how many of the others they end with alike."""
    shorter = min(len(left), len(right))
    head = next(compress(count(), map(ne, left, right, strict=False)), shorter)
    tail = next(compress(count(), map(ne, reversed(left), reversed(right), strict=False)), shorter)
    return head, min(tail, shorter - head)


def common_items(left: Sequence[Hashable], right: Sequence[Hashable]) -> list[Match]:
    """Index pairs of equal items, rising on both sides. Among equal choices, items match early."""
    if len(left) == 1 == len(right):
        return [(0, 0)] if left[0] == right[0] else []
    head, tail = shared_ends(left, right)
    left_end, right_end = len(left) - tail, len(right) - tail
    # An item that only one side has can never match, and leaving it out saves room in the window.
    shared = set(left[head:left_end]).intersection(right[head:right_end])
    matches = [(i, i) for i in range(head)] if head else []
    if shared:
        left_kept = [i for i in range(head, left_end) if left[i] in shared]
        right_kept = [j for j in range(head, right_end) if right[j] in shared]
        middle = _by_windows([left[i] for i in left_kept], [right[j] for j in right_kept])
        matches += [(left_kept[i], right_kept[j]) for i, j in middle]
    if tail:
        matches += zip(range(left_end, len(left)), range(right_end, len(right)), strict=True)
    return matches


def _by_windows(left: list[Hashable], right: list[Hashable]) -> list[Match]:
    matches: list[Match] = []
    i = j = 0
    while i < len(left) and j < len(right):
        found = _longest(left[i : i + WINDOW], right[j : j + WINDOW])
        if len(left) - i <= WINDOW and len(right) - j <= WINDOW:
            return matches + [(i + a, j + b) for a, b in found]
        # Matches near the far edge are chosen without seeing what follows, so the next window redoes them.
        found = [match for match in found if max(match) < WINDOW // 2] or found[:1]
        matches += [(i + a, j + b) for a, b in found]
        last_a, last_b = found[-1] if found else (0, 0)
        if max(last_a, last_b) < WINDOW // 4:
            last_a = last_b = WINDOW // 4
        i, j = i + last_a + 1, j + last_b + 1
    return matches


def _longest(left: list[Hashable], right: list[Hashable]) -> list[Match]:
    """A longest common subsequence, with each row of the usual table held in one integer.

    The table is built from the ends, so that the path through it reads from the starts. A set bit says that
    leaving out that item of `right` loses nothing.
    """
    places: dict[Hashable, int] = {}
    for bit, item in enumerate(reversed(right)):
        places[item] = places.get(item, 0) | 1 << bit
    row = ones = (1 << len(right)) - 1
    rows = []
    for item in reversed(left):
        hits = row & places.get(item, 0)
        row = ((row + hits) | (row - hits)) & ones
        rows.append(row)
    matches = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] == right[j]:
            matches.append((i, j))
            i, j = i + 1, j + 1
        elif rows[~i] >> (len(right) - 1 - j) & 1:
            j += 1
        else:
            i += 1
    return matches
