import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.errors import BadInput, LimitExceeded
from spanreel.proto.json_text import parse_json


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (rb'{"a\ud83d": "\ude00 \ud83d\ude00 \uD83D"}', {"a\ufffd": "\ufffd 😀 \ufffd"}),
        (rb'["\\ud83d", "\ud83d\ud83d\ude00"]', ["\\ud83d", "\ufffd😀"]),
        ('["\ud83d"]', ["\ufffd"]),
        (b'["caf\xe9", "\xc3\xa9"]', ["caf\ufffd", "é"]),
        (b"[NaN, -Infinity, 1e999]", [{"$double": "NaN"}, {"$double": "-Infinity"}, {"$double": "Infinity"}]),
        (
            b"[9223372036854775807, -123456789012345678901234567890]",
            [2**63 - 1, -123456789012345678901234567890],
        ),
        (b"[" + b"7" * 5000 + b"]", ["7" * 5000]),
        (rb'"\u0000"', "\0"),
        ("\ufeff[1]", [1]),
    ],
    ids=range(9),
)
def test_odd_json_becomes_strict_values(data, value):
    assert parse_json(data, 8) == value


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_reads_the_same_however_it_was_saved(codec):
    assert parse_json('{\r\n"é": [1]}\r\n'.encode(codec), 8) == {"é": [1]}


@pytest.mark.parametrize("leaf", ["", "1", "NaN"])
def test_nesting_is_allowed_up_to_the_limit(leaf):
    assert parse_json("[" * 64 + leaf + "]" * 64, 64)


@pytest.mark.parametrize(
    "text", ["[" * 65 + "]" * 65, '{"a":' * 65 + "1" + "}" * 65, "[" * 10**6], ids=range(3)
)
def test_deeper_nesting_names_the_limit(text):
    with pytest.raises(LimitExceeded, match=r"64 levels.*limits\.max_nesting"):
        parse_json(text, 64)


@pytest.mark.parametrize(
    ("data", "place"), [(b'{\n "private": private}', "line 2, column 13"), (b'["private', "line 1, column 2")]
)
def test_a_fault_is_located_and_not_quoted(data, place):
    with pytest.raises(BadInput, match=place) as caught:
        parse_json(data, 8)
    assert "private" not in str(caught.value)


PIECES = [
    b"[",
    b"]",
    b"{",
    b"}",
    b'"',
    b"\\",
    b"ud83d",
    b"ude00",
    b",",
    b":",
    b"NaN",
    b"1e999",
    b"\xff",
    b"\0",
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join), st.booleans())
def test_whatever_is_accepted_can_be_written_as_strict_json(data, quoted):
    try:
        value = parse_json(b'"' + data + b'"' if quoted else data, 8)
    except BadInput:
        return
    assert json.loads(msgspec.json.encode(value)) == value
