"""The filter processor."""

import pytest
import yaml

from spanreel.collector.processors.filter import FilterProcessor
from spanreel.collector.yaml_file import convert
from spanreel.model.batch import Batch, Event, LooseEvent, Pin, Resource, Scope, Span
from spanreel.model.component import Context
from spanreel.model.errors import ConfigError


def kept(tmp_path, text):
    web, http = Resource({"service.name": "web", "tier": 1}), Scope("otel.http", "1.2")
    health = {"http.route": "/healthz", "http.status_code": 200, "cached": True}
    batch = Batch(
        spans=[
            Span("shop", "r", "health", None, "GET /healthz", 1, 2, "ok", health, web, http, kind=2),
            Span(
                "shop", "r", "ask", None, "POST /ask", 1, 2, "ok", {"http.route": "/ask"}, web, http, kind=2
            ),
            Span("lab", "r", "chat", None, "chat", 1, 2, kind=3),
        ],
        events=[LooseEvent("shop", "r", None, Event("debug", 1, {"cached": True}, id="log"), resource=web)],
        pins=[Pin("shop", "r", True)],
    )
    config = convert(yaml.safe_load(text), FilterProcessor.Config)
    return {record.id for record in FilterProcessor(config, Context(data_dir=tmp_path)).process(batch)}


@pytest.mark.parametrize(
    ("text", "dropped"),
    [
        ("spans: {exclude: {span_names: [GET /healthz, POST]}}", "health"),
        ("spans: {exclude: {match_type: regexp, span_names: ['health', '^POST']}}", "health ask"),
        ("spans: {exclude: {attributes: [{key: http.route}]}}", "health ask"),
        (
            "spans: {exclude: {attributes: [{key: cached, value: true}, "
            "{key: http.status_code, value: 200}]}}",
            "health",
        ),
        (
            "spans: {exclude: {match_type: regexp, attributes: [{key: http.status_code, value: ^2}]}}",
            "health",
        ),
        ("spans: {exclude: {services: [web], span_names: [chat]}}", ""),
        ("spans: {exclude: [{projects: [lab]}, {span_names: [POST /ask]}]}", "chat ask"),
        ("spans: {exclude: {span_kinds: [SPAN_KIND_CLIENT]}}", "chat"),
        ("spans: {include: {libraries: [{name: otel.http, version: '1.2'}]}}", "chat"),
        (
            "spans: {include: {resources: [{key: tier, value: 1}]}, exclude: {span_names: [POST /ask]}}",
            "chat ask",
        ),
        ("logs: {exclude: {event_names: [debug], attributes: [{key: cached}]}}", "log"),
    ],
)
def test_records_are_dropped_as_configured(tmp_path, text, dropped):
    assert kept(tmp_path, text) == {"health", "ask", "chat", "log", "pin"} - set(dropped.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}", "nothing to filter by"),
        ("spans: {exclude: {match_type: strict}}", "spans.exclude: it would match everything"),
        (
            "spans: {exclude: {match_type: regexp, span_names: ['(']}}",
            "spans.exclude.span_names: not a valid",
        ),
        ("spans: {exclude: [{span_name: [a]}]}", "Did you mean 'span_names'"),
        ("logs: {include: {span_names: [a]}}", "logs: span_names and span_kinds never match"),
        ("spans: {include: {event_names: [a]}}", "spans: event_names never match"),
    ],
)
def test_a_setting_that_cannot_be_meant_stops_the_start(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        kept(tmp_path, text)
