"""Shows how one text became another, word by word."""

import re
from typing import Literal

from msgspec import Struct

from spanreel.model.alignment import common_items, shared_ends

MAX_DIFF_CHARACTERS = 100_000
"""Where the part that differs is longer than this, it is shown as one removal and one addition."""

# Scripts written without spaces are compared character by character.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f])+|\s+|.", re.DOTALL)


class Piece(Struct, frozen=True, gc=False):
    kind: Literal["same", "removed", "added"]
    text: str


def diff_words(left: str, right: str) -> list[Piece]:
    """The pieces that are not `added` join up to `left`, and those not `removed` to `right`, exactly."""
    head = tail = ""
    if max(len(left), len(right)) > MAX_DIFF_CHARACTERS:
        before, after = shared_ends(left, right)
        head, tail = left[:before], left[len(left) - after :]
        left, right = (text[before : len(text) - after] for text in (left, right))
    whole = max(len(left), len(right)) > MAX_DIFF_CHARACTERS
    old, new = ([head, *([text] if whole else _WORD.findall(text)), tail] for text in (left, right))
    pieces = []
    i = j = 0
    for start, other_start, length in _unchanged_stretches(old, new):
        pieces += [
            Piece("removed", "".join(old[i:start])),
            Piece("added", "".join(new[j:other_start])),
            Piece("same", "".join(old[start : start + length])),
        ]
        i, j = start + length, other_start + length
    return [piece for piece in pieces if piece.text]


def _unchanged_stretches(old: list[str], new: list[str]) -> list[list[int]]:
    """Each stretch as its start in `old`, its start in `new` and its length. Both lists end alike."""
    stretches: list[list[int]] = []
    for i, j in common_items(old, new):
        last = stretches[-1] if stretches else None
        if last and (last[0] + last[2], last[1] + last[2]) == (i, j):
            last[2] += 1
        else:
            stretches.append([i, j, 1])
    # A lone space between two changed words would chop one changed phrase into many.
    return [
        [i, j, length] for i, j, length in stretches if length > 1 or old[i] != " " or i in (0, len(old) - 1)
    ]
