"""The attributes processor."""

import msgspec
import pytest
import yaml

from spanreel.collector.processors.attributes import AttributesProcessor
from spanreel.collector.yaml_file import convert
from spanreel.model.batch import Artifact, Batch, Declaration, Event, Link, LooseEvent, Pin, Resource, Span
from spanreel.model.component import Context
from spanreel.model.errors import ConfigError


def started(folder, text):
    config = convert(yaml.safe_load(text), AttributesProcessor.Config)
    processor = AttributesProcessor(config, Context(data_dir=folder))
    processor.start()
    return processor


def span(attributes, name="work", **fields):
    return Span("p", "r", "s", None, name, 1, 2, attributes=attributes, **fields)


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ("{action: insert, key: a, value: 1}, {action: insert, key: c, value: false}", {"c": False}),
        ("{action: update, key: a, value: 0}, {action: update, key: c, value: 1}", {"a": 0}),
        ("{action: upsert, key: a, value: ''}, {action: upsert, key: c, value: [x]}", {"a": "", "c": ["x"]}),
        (
            "{action: upsert, key: c, from_attribute: a}, {action: upsert, key: a, from_attribute: z}",
            {"c": "12"},
        ),
        ("{action: delete, key: a}, {action: delete, key: z}", {"a": None}),
        ("{action: delete, pattern: '^[ab]$'}", {"a": None, "b": None}),
        (r"{action: extract, key: b, pattern: '/(?P<who>[^/]+)/(?P<n>\d)?'}", {"who": "zoë"}),
        (
            "{action: convert, key: a, converted_type: int}, {action: convert, key: b, converted_type: int}",
            {"a": 12},
        ),
        (
            "{action: convert, key: a, converted_type: double}, "
            "{action: convert, key: a, converted_type: string}",
            {"a": "12.0"},
        ),
    ],
)
def test_actions_apply_in_order(tmp_path, actions, expected):
    before = {"a": "12", "b": "/zoë/cart"}
    [after] = started(tmp_path, f"actions: [{actions}]").process(Batch([span(dict(before))]))
    assert after.attributes == {key: value for key, value in (before | expected).items() if value is not None}


def everywhere(key):
    resource = Resource({key: "ann"})
    return Batch(
        [
            span(
                {key: "ann"},
                resource=resource,
                events=[Event("e", 1, {key: "ann"})],
                links=[Link("r", "s", {key: "ann"})],
            )
        ],
        [LooseEvent("p", "r", None, Event("e", 1, {key: "ann"}), resource=resource)],
        [Artifact("p", "r", "a", "path", attributes={key: "ann"})],
        [Declaration("p", "r", "d", person_id="ann", attributes={key: "ann"})],
        pins=[Pin("p", "r", True)],
    )


@pytest.mark.parametrize("action", ["delete", "hash"])
def test_deleting_and_hashing_reach_every_part_of_a_record(tmp_path, action):
    processor = started(tmp_path, f"actions: [{{action: {action}, pattern: '^(user.id|person_id)$'}}]")
    once = msgspec.json.encode(batch := processor.process(everywhere("user.id")))
    assert b'"ann"' not in once
    assert msgspec.json.encode(processor.process(batch)) == once


def test_hashes_are_keyed_and_people_can_still_be_looked_up(tmp_path):
    def hashed(key, settings=""):
        processor = started(tmp_path, f"actions: [{{action: hash, key: {key}}}]\n{settings}")
        return processor.process(everywhere(key)).spans[0].attributes[key], processor.stored_identity("ann")

    value, looked_up = hashed("user.id")
    assert value == looked_up != hashed("user.id", "hash_key: a-key-for-all-collectors")[0]
    assert hashed("shop.note") == (value, "ann")


def test_only_the_selected_records_change_even_when_they_share_a_resource(tmp_path):
    resource = Resource({"a": 1})
    batch = Batch([span({"a": 1}, name, resource=resource) for name in ("chosen", "other")])
    started(tmp_path, "include: {span_names: [chosen]}\nactions: [{action: delete, key: a}]").process(batch)
    assert [(each.attributes, each.resource.attributes) for each in batch.spans] == [
        ({}, {}),
        ({"a": 1}, {"a": 1}),
    ]


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ("", "actions: none given"),
        ("{action: insert, key: a}", r"actions\[0\]: insert takes key and value, or from_attribute and key"),
        ("{action: hash, key: a, value: b}", "hash takes"),
        ("{action: extract, key: a, pattern: (b)}", "no named group"),
        ("{action: delete, pattern: '['}", r"actions\[0\].pattern: not a valid pattern"),
        ("{action: upsert, key: a, value: .nan}", "not a finite number"),
    ],
)
def test_an_incomplete_action_stops_the_start(tmp_path, actions, message):
    with pytest.raises(ConfigError, match=message):
        started(tmp_path, f"actions: [{actions}]")
