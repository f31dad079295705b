import random
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.alignment import WINDOW, common_items


def longest_length(left, right):
    row = [0] * (len(right) + 1)
    for item in left:
        above = row.copy()
        for j, other in enumerate(right):
            row[j + 1] = above[j] + 1 if item == other else max(row[j], above[j + 1])
    return row[-1]


def assert_valid(matches, left, right):
    assert all(left[i] == right[j] for i, j in matches)
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(matches))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("abcd", max_size=25), st.text("abce", max_size=25))
def test_the_match_is_a_longest_one(left, right):
    matches = common_items(left, right)
    assert_valid(matches, left, right)
    assert len(matches) == longest_length(left, right)


def test_scattered_insertions_are_found_across_windows():
    rng = random.Random(1)
    left = [rng.randrange(20) for _ in range(3 * WINDOW)]
    right = left.copy()
    for _ in range(200):
        right.insert(rng.randrange(len(right)), rng.randrange(20))
    matches = common_items(left, right)
    assert_valid(matches, left, right)
    assert len(matches) == len(left)


def test_a_new_stretch_longer_than_the_window_is_one_insertion():
    left = list(range(2 * WINDOW))
    right = ["first", *left[:100], *["new"] * 2 * WINDOW, *left[100:], "last"]
    assert len(common_items(left, right)) == len(left)


def test_long_sequences_in_opposite_orders_match_validly():
    left = list(range(3 * WINDOW))
    matches = common_items(left, left[::-1])
    assert_valid(matches, left, left[::-1])
    assert len(matches) <= 1
