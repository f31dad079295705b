"""The redactor on values and batches, with users' own rules, and on generated input."""

import base64
import copy
import json
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.batch import (
    Annotation,
    Artifact,
    Batch,
    Declaration,
    Event,
    Link,
    LooseEvent,
    Pin,
    Resource,
    Scope,
    Span,
)
from spanreel.model.effort import Effort
from spanreel.model.errors import ConfigError
from spanreel.model.redactor import Redactor
from spanreel.model.values import from_bytes, from_double, unwrap

KEY = "ghp" + "_" + "aB3d" * 9
OTHER_KEY = "ghp" + "_" + "zY9x" * 9
GONE = "[REDACTED:github_token]"
MASK = "[REDACTED:sensitive_key]"

redactor = Redactor()


def span(id="s", parent=None, **fields):
    return Span("p", "r", id, parent, fields.pop("name", "work"), 1, 2, **fields)


def test_only_the_sensitive_key_is_masked():
    plain = {"gen_ai.usage.input_tokens": 12, "max_tokens": 5, "tokenizer": "o200k_base", "session.id": "s-1"}
    assert redactor.value(plain | {"access_token": "abc"}) == plain | {"access_token": MASK}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"db.password": 123456}, {"db.password": MASK}),
        ({"http.request.header.x-api-key": ["ab", "cd"]}, {"http.request.header.x-api-key": [MASK, MASK]}),
        ({"password": {"old": "ab", "kept": True}}, {"password": {"old": MASK, "kept": True}}),
        ({"password": from_bytes(b"\xff\x00")}, {"password": from_bytes(MASK.encode())}),
        ({"e.0.value": "ab", "e.0.name": "DB_PASSWORD"}, {"e.0.value": MASK, "e.0.name": "DB_PASSWORD"}),
        (
            {"key": "apiKey", "value": {"stringValue": "ab"}},
            {"key": "apiKey", "value": {"stringValue": MASK}},
        ),
        (["psql", "--password", "ab", "shop"], ["psql", "--password", MASK, "shop"]),
        ([["authorization", "ab"], ["accept", "cd"]], [["authorization", MASK], ["accept", "cd"]]),
        ({"card": "4111111111111111"}, {"card": "[REDACTED:card_number]"}),
        ({"order.id": "4111111111111111", "n": 4111111111111111}, None),
        ({"password": {"type": "string", "description": "Yours"}, "required": ["password", "user"]}, None),
        ({"time_to_first_token": 0.123456789, "token": from_double(float("nan")), "secret": None}, None),
    ],
)
def test_names_decide_in_structured_values(value, expected):
    before = copy.deepcopy(value)
    assert redactor.value(value) == (expected or before)
    assert value == before


def test_a_secret_leaves_bytes_that_are_not_text():
    value = redactor.value(from_bytes(b"\xff\x00" + KEY.encode() + b"\x80"))
    assert unwrap(value) == b"\xff\x00" + GONE.encode() + b"\x80"


def test_keys_that_hold_secrets_stay_apart_and_in_order():
    value = redactor.value({KEY: 1, GONE: 2, "a": 3, OTHER_KEY: 4})
    assert list(value.items()) == [(f"{GONE} (2)", 1), (GONE, 2), ("a", 3), (f"{GONE} (3)", 4)]


def test_depth_is_no_obstacle():
    value = KEY
    for _ in range(5000):
        value = [value]
    value = redactor.value(value)
    for _ in range(5000):
        [value] = value
    assert value == GONE


def test_text_that_is_escaped_past_belief_is_masked_whole():
    nested = "\\" + "u005c" * 40 + "n"
    assert redactor.text(f"{KEY} {nested}") == "[REDACTED:unreadable]"


def one_of_each():
    event = Event("e", 1, {"a": "b"}, id="e", body={"a": ["b"]})
    origin = {"resource": Resource({"a": "b"}), "scope": Scope("lib", attributes={"a": "b"})}
    links = [Link("r", "s", {"a": "b"})]
    return Batch(
        [span("s", "t", attributes={"a": "b"}, events=[event], links=links, **origin)],
        [LooseEvent("p", "r", "s", copy.deepcopy(event), **copy.deepcopy(origin))],
        [Artifact("p", "r", "a", "path", attributes={"a": "b"})],
        [Declaration("p", "r", "d", attributes={"a": "b"})],
        [Annotation("p", "r", "n", 1)],
        [Pin("p", "r", True)],
    )


def places(struct):
    """Every way to put a text into a struct: into a field, or into attributes as key or value."""
    for field in msgspec.structs.fields(struct):
        value = getattr(struct, field.name)
        if field.type in (str, str | None):
            yield lambda text, name=field.name: setattr(struct, name, text)
        elif isinstance(value, dict):
            yield lambda text, value=value: value.update({text: 1})
            yield lambda text, value=value: value.update(x=[{"y": text}])
            yield lambda text, value=value: value.update(x=from_bytes(text.encode()))
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, msgspec.Struct):
                yield from places(inner)


def test_a_secret_goes_from_every_string_of_every_record():
    count = len(list(places(one_of_each())))
    assert count > 80
    for index in range(count):
        batch = one_of_each()
        list(places(batch))[index](KEY)
        assert redactor.batch(batch).total() == 1
        stored = msgspec.json.encode(batch).decode()
        assert KEY not in stored and from_bytes(KEY.encode())["$bytes"] not in stored
        assert not redactor.batch(batch)


def test_ids_with_secrets_stay_distinct_and_linked():
    batch = Batch([span(KEY), span(OTHER_KEY, KEY, links=[Link("r", KEY)]), span("4111111111111111")])
    redactor.batch(batch)
    root, child, all_digits = batch.spans
    assert root.id.startswith("hashed_") and root.id != child.id
    assert child.parent_id == child.links[0].span_id == root.id == redactor.identity(KEY)
    assert all_digits.id == "4111111111111111"


def test_a_shared_resource_is_redacted_once_and_stays_shared():
    resource = Resource({"process.command_line": f"agent {KEY}"})
    batch = Batch([span(str(index), resource=resource) for index in range(5)])
    assert redactor.batch(batch) == {"github_token": 1}
    assert len({id(each.resource) for each in batch.spans}) == 1
    assert batch.spans[0].resource.attributes == {"process.command_line": f"agent {GONE}"}


def test_kept_names_are_left_for_the_server():
    sdk, mail = Redactor(email=True, keep=["user.id", "person_id"]), "ann@example.com"
    attributes = {"user.id": mail, "to": mail, "metadata": json.dumps({"user.id": mail})}
    batch = Batch(
        [span(attributes=dict(attributes))], declarations=[Declaration("p", "r", "d", person_id=mail)]
    )
    sdk.batch(batch)
    assert batch.spans[0].attributes == attributes | {"to": "[REDACTED:email]"}
    assert batch.declarations[0].person_id == mail


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\bEMP-\d{4}\b", "a\nEMP-1234 EMP-12345", "a\n# EMP-12345"),
        (r"^\d{4}$", "1234", "#"),
        (r"^\d{4}$", "a 1234", "a 1234"),
        (r"(?m)^pin (?P<secret>\S+)$", "a\npin 12é\nb", "a\npin #\nb"),
        (r'code "(?P<secret>[^"]+)"', 'the code "a b" works', 'the code "#" works'),
        (r"CORP\\\w+", r"as CORP\ann now", "as # now"),
        (r"(?i)größe\s+\d+", "GRÖßE\t42!", "#!"),
        (r"note: .*", "note: all of it", "#"),
        (r"[A-Z]{8}", f"ABCDEFGH {MASK}", f"# {MASK}"),
        (r"\Qa.b/c\E", "a.b/c axb/c", "# axb/c"),
    ],
)
def test_own_patterns_see_plain_text(pattern, text, expected):
    own, expected = Redactor(patterns={"own": pattern}), expected.replace("#", "[REDACTED:own]")
    for wrap in (str, lambda text: json.dumps({"a": text, "b": json.dumps([text, "c"])})):
        batch = Batch([span("1"), span("2", attributes={"a": wrap(text)})])
        own.batch(batch)
        assert batch.spans[1].attributes == {"a": wrap(expected)}


@pytest.mark.parametrize("pattern", [r'"ssn": ?"?\d+"?', r'"ssn": ?"?(?P<secret>\d{3})'])
@pytest.mark.parametrize("number", ['"123456"', "123456"])
def test_a_pattern_about_json_leaves_json(pattern, number):
    text = Redactor(patterns={"ssn": pattern}).text(f'{{"ssn": {number}, "n": 7}}')
    assert json.loads(text)["ssn"].startswith("[REDACTED:ssn]") and json.loads(text)["n"] == 7


def test_allowed_values_and_disabled_rules_stay():
    lenient = Redactor(email=True, allow=[r".*@example\.org", "changeme"], disable=["card_number"])
    value = {"password": "changeme", "text": "help@example.org 4111 1111 1111 1111 ann@example.org.uk"}
    assert lenient.value(value) == value | {"text": "help@example.org 4111 1111 1111 1111 [REDACTED:email]"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patterns": {"a": "(?<=hunter2)b"}}, "patterns.a: not a valid pattern"),
        ({"patterns": {"a": "b*"}}, "patterns.a: it matches empty text"),
        ({"patterns": {'a"': "b"}}, "a rule's name"),
        ({"allow": ["a", "(hunter2"]}, r"allow\[1\]: not a valid pattern"),
        ({"disable": ["cards"]}, "unknown rule 'cards'.*card_number"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(options, message):
    with pytest.raises(ConfigError, match=message) as error:
        Redactor(**options)
    assert "hunter2" not in str(error.value)


def test_thousands_of_secrets_leave_a_large_value():
    def history(key):
        return json.dumps([{"content": f"é\n{key} " + "word " * 400}] * 3000)

    assert len(history(KEY)) > 6_000_000
    assert redactor.text(history(KEY)) == history(GONE)


@pytest.mark.parametrize(
    "unit",
    [
        "token=f(",
        "password='",
        '"secret":[',
        "password: a",
        "-----BEGIN PRIVATE" + " KEY-----",
        "\\",
        "://a:",
    ],
)
def test_repeated_openings_hide_no_secret(unit):
    assert KEY not in redactor.text(f"{unit * 5000} {KEY}")


FRAGMENTS = [
    *(KEY, GONE, "password", "API_KEY", "token", "--secret", "Bearer ", "hunter2", "name", "value", "cookie"),
    *("4111111111111111", "ann@example.com", "+14155550132", "://a:b@c", "EMP-1234", "é", "🙂", "n", "u0041"),
    *"\"'\\\n\t :=,;&{}[]()<>|/.-`\0",
    *("123456", "0.5", "1a"),
    *('": "', '", "', ": ", " is "),
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join)
documents = st.recursive(
    texts | st.sampled_from([None, True, 123456, 0.5]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts, inner, max_size=3)
        | inner.map(lambda each: json.dumps([each]))
    ),
    max_leaves=6,
)
strict = Redactor(email=True, phone=True, patterns={"staff": r"\bEMP-\S+"})
generated = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def shape(value):
    """The nesting of a document, with that of the JSON in its strings. Keys count by their place."""
    if isinstance(value, str) and value.startswith("["):
        try:
            return ["json", shape(json.loads(value, object_pairs_hook=lambda pairs: [v for _, v in pairs]))]
        except ValueError:
            return None
    return [shape(item) for item in value] if isinstance(value, list) else None


@generated
@given(documents)
def test_json_still_parses_and_a_second_pass_changes_nothing(document):
    text = json.dumps([document])
    once = strict.text(text)
    assert KEY not in once
    assert strict.text(once) == once
    if MASK not in once:  # Under a sensitive name, a string of JSON is masked whole.
        assert shape(once) == shape(text)
    assert len(json.loads(once)) == 1


@generated
@given(documents)
def test_values_are_redacted_once_and_for_all(document):
    once = strict.value(document)
    assert KEY not in json.dumps(once)
    assert strict.value(once) == once


@generated
@given(texts)
def test_the_quick_scan_misses_nothing_that_a_close_look_finds(text):
    assert strict.text(text) == strict.finder.mask(text.encode(), "", Counter(), Effort()).decode()


@pytest.mark.parametrize("escape", ["\x1b", "\\x1b", "\\033"])
@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"stdout": text})])
@pytest.mark.parametrize(
    ("line", "secret", "mask"),
    [
        ("<36mpassword<0m=<35m{}<0m <36muser<0m=ann", "hunter2", MASK),
        ("<1;32mapi_key<0m: <33m'{}'<0m", "a1b2c3", MASK),
        ("found <01;31m{}<m here", "AKIA" + "Q7" * 8, "[REDACTED:aws_access_key]"),
        ("<32mok<0m max_tokens=<33m{}<0m", "400", "400"),
    ],
)
def test_colour_codes_hide_no_secret_and_stay(escape, wrap, line, secret, mask):
    line = line.replace("<", f"{escape}[")
    masked = redactor.text(wrap(line.format(secret)))
    assert masked == wrap(line.format(mask)) == redactor.text(masked)


@pytest.mark.parametrize("code", ["\\x1b[32m", "\\033[0m"])
@pytest.mark.parametrize(
    "wrap", [repr, lambda text: repr(repr(text)), lambda text: f"out {json.dumps(text)}"]
)
@pytest.mark.parametrize("secret", ["hunter22", "tiger123", "nights99", "Zebra123"])
def test_a_colour_code_that_was_escaped_again_hides_no_secret(code, wrap, secret):
    line = f"login --password {code}{{}}{code}"
    assert redactor.text(wrap(line.format(secret))) == wrap(line.format(MASK))


def test_a_flood_of_names_ends_long_before_the_text_does(monkeypatch):
    monkeypatch.setattr("spanreel.model.effort.SHARED_STEPS", 100)
    steps, spend = Counter(), Effort.spend
    monkeypatch.setattr(Effort, "spend", lambda effort: (steps.update("s"), spend(effort)))
    assert redactor.text("pwd=a " * 100_000) == "[REDACTED:unreadable]"
    assert steps["s"] < 200


@pytest.mark.parametrize("user", ["", "a", "an", "ann", "anna", "ann-lee"])
@pytest.mark.parametrize("password", ["pass", " ~~~", "é123"])
def test_basic_credentials_are_found_wherever_their_colon_falls(user, password):
    encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
    assert redactor.text(f"a basic idea: Basic {encoded}") == "a basic idea: Basic [REDACTED:basic_auth]"
