"""Records with their facts already read, as a store gets them."""

import time

from spanreel.model.batch import Batch, Span
from spanreel.model.conventions.reader import FactReader
from spanreel.model.settings import ConventionSettings

NOW = time.time_ns() // 10**9 * 10**9
SECOND = 10**9


def span(run, id="root", parent=None, *, project="p", at=0, seconds=1, status="ok", name="work", **fields):
    start = NOW + int(at * SECOND)
    return Span(project, run, id, parent, name, start, start + int(seconds * SECOND), status, **fields)


def call(run, id="call", parent="root", *, tokens=(100, 10), model="m1", response=None, said=None, **fields):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.model": model,
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
        **fields.pop("attributes", {}),
    }
    if response:
        attributes["gen_ai.response.id"] = response
    if said:
        attributes["gen_ai.input.messages"] = [{"role": "user", "parts": [{"type": "text", "content": said}]}]
    return span(run, id, parent, name="chat", attributes=attributes, **fields)


def tool(run, id, name, parent="root", **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        **fields.pop("attributes", {}),
    }
    return span(run, id, parent, name=f"execute_tool {name}", attributes=attributes, **fields)


def derive(records, picos_per_token=200_000):
    FactReader(ConventionSettings()).read(records)
    for priced in records.spans:
        if priced.facts.usage and priced.facts.model != "unknown":
            priced.facts.cost_picos = priced.facts.usage.input * picos_per_token


def batch(*records):
    made = Batch()
    for record in records:
        made.add(record)
    derive(made)
    return made
