from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.text_diff import MAX_DIFF_CHARACTERS, diff_words

texts = st.text("ab \n\t.é日", max_size=30)


def pieces(left, right):
    return [(piece.kind, piece.text) for piece in diff_words(left, right)]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(texts, texts)
def test_the_pieces_join_up_to_both_texts_exactly(left, right):
    found = pieces(left, right)
    assert "".join(text for kind, text in found if kind != "added") == left
    assert "".join(text for kind, text in found if kind != "removed") == right
    assert all(text for _, text in found)


def test_a_changed_phrase_is_one_change_of_whole_words():
    assert pieces("Fly to New York today.", "Fly to Newcastle Airport today.") == [
        ("same", "Fly to "),
        ("removed", "New York"),
        ("added", "Newcastle Airport"),
        ("same", " today."),
    ]


def test_a_change_of_whitespace_alone_shows():
    assert pieces("a b", "a\nb") == [("same", "a"), ("removed", " "), ("added", "\n"), ("same", "b")]


def test_text_without_spaces_is_compared_by_character():
    assert pieces("今日は晴", "今日は雨") == [("same", "今日は"), ("removed", "晴"), ("added", "雨")]


def test_a_small_change_in_a_huge_text_stays_small():
    edge = "word " * MAX_DIFF_CHARACTERS
    assert pieces(f"{edge}cat {edge}", f"{edge}dog {edge}") == [
        ("same", edge),
        ("removed", "cat"),
        ("added", "dog"),
        ("same", f" {edge}"),
    ]


def test_a_huge_change_is_one_removal_and_one_addition():
    left, right = "a x " * MAX_DIFF_CHARACTERS + "a", "b x " * MAX_DIFF_CHARACTERS + "b"
    assert pieces(left, right) == [("removed", left), ("added", right)]
