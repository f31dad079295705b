"""Builds traces, loads the framework captures, and takes both through the same steps as the server."""

import json
from functools import cache
from itertools import count
from pathlib import Path

import msgspec
from msgspec import structs

from spanreel.collector.processors.cost import CostProcessor
from spanreel.collector.processors.tagging import TaggingConfig, TaggingProcessor
from spanreel.model.batch import Batch, Declaration, Event, LooseEvent, Resource, Scope, Span
from spanreel.model.component import Context
from spanreel.model.conventions.reader import FactReader
from spanreel.model.facts import Facts
from spanreel.model.settings import ConventionSettings
from spanreel.model.summary import summarize
from spanreel.proto.otlp import decode_logs, decode_traces

FRAMEWORKS = Path(__file__).parents[1] / "fixtures" / "frameworks"
CAPTURES = sorted(path.name for path in FRAMEWORKS.iterdir() if path.is_dir())
CONTEXT = Context(data_dir=Path("unused"))
T0 = 1_790_000_000 * 10**9
MS = 10**6

_ids = count()


def span(id, parent=None, start=0, end=10, attributes=None, *, name=None, run="r", scope="", **fields):
    """Times are milliseconds."""
    end_ns = None if end is None else T0 + end * MS
    fields |= {"attributes": attributes or {}, "scope": Scope(scope)}
    return Span("p", run, id, parent, name or id, T0 + start * MS, end_ns, **fields)


def agent(id="root", parent=None, start=0, end=1000, attributes=None, *, tokens=None, **fields):
    own = {"gen_ai.operation.name": "invoke_agent"} | usage(tokens)
    return span(id, parent, start, end, own | (attributes or {}), **fields)


def chat(
    id, parent="root", start=1, end=9, attributes=None, *, tokens=None, said=None, answer=None, **fields
):
    own = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"} | usage(tokens)
    if response_id := fields.pop("response_id", None):
        own["gen_ai.response.id"] = response_id
    if said is not None:
        own["gen_ai.input.messages"] = json.dumps([user(m) if isinstance(m, str) else m for m in said])
    if answer is not None:
        own["gen_ai.output.messages"] = json.dumps([assistant(answer) if isinstance(answer, str) else answer])
    return span(id, parent, start, end, own | (attributes or {}), **fields)


def tool(id, parent="root", start=10, end=19, *, called="search", arguments="{}", result="none", **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": called,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return span(id, parent, start, end, {k: v for k, v in attributes.items() if v is not None}, **fields)


def usage(tokens):
    return {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]} if tokens else {}


def text(content):
    return {"type": "text", "content": content}


def user(*parts):
    return {"role": "user", "parts": [text(part) if isinstance(part, str) else part for part in parts]}


def assistant(*parts):
    return user(*parts) | {"role": "assistant"}


TOOL_CALL = {"type": "tool_call", "id": "c1", "name": "search", "arguments": {"q": "x"}}
TOOL_RESULT = {"type": "tool_call_response", "id": "c1", "response": "found"}
IMAGE = {"type": "uri", "modality": "image", "uri": "https://example.com/a.png"}


def event(name, attributes=None, at=5, **fields):
    return Event(name, T0 + at * MS, attributes or {}, **fields)


def raised(kind, message=""):
    """The fields of a span that an exception ended."""
    thrown = event("exception", {"exception.type": kind, "exception.message": message})
    return {"status": "error", "events": [thrown]}


def log(span_id, name, attributes=None, at=5, body=None, run="r"):
    return LooseEvent("p", run, span_id, event(name, attributes, at, id=f"e{next(_ids)}", body=body))


def declare(run="r", **fields):
    return Declaration("p", run, f"d{next(_ids)}", **fields)


def batch_of(records):
    batch = Batch()
    for record in records:
        batch.add(record)
    return batch


@cache
def _cost():
    return CostProcessor(CostProcessor.Config(), CONTEXT)


def process(batch, settings=None, rules=(), cost=None):
    FactReader(settings or ConventionSettings()).read(batch)
    config = msgspec.convert({"rules": rules}, TaggingConfig)
    return (cost or _cost()).process(TaggingProcessor(config, CONTEXT).process(batch))


def outline(record):
    """What a store gives the summary: no payload, and facts that have been through JSON."""
    if not isinstance(record, Span | LooseEvent):
        return record
    facts = msgspec.json.decode(msgspec.json.encode(record.facts), type=Facts)
    bare = structs.replace(record, resource=Resource(), scope=Scope(), facts=facts)
    if isinstance(record, Span):
        return structs.replace(bare, attributes={}, events=[], links=[], status_message="")
    return structs.replace(bare, event=structs.replace(record.event, attributes={}, body=None))


def runs_of(batches, **options):
    stored = {}
    for batch in batches:
        for record in process(batch, **options):
            stored.setdefault(record.run_id, {})[type(record), record.id] = outline(record)
    return {run_id: summarize(batch_of(records.values())) for run_id, records in stored.items()}


def run_of(*records, **options):
    [run] = runs_of([batch_of(records)], **options).values()
    return run


def facts_of(record, settings=None):
    FactReader(settings or ConventionSettings()).read(batch_of([record]))
    return record.facts


def capture(name):
    """Its requests, freshly decoded."""
    batches = []
    for path in sorted((FRAMEWORKS / name).glob("*[0-9].*")):
        decode = decode_logs if path.name.startswith("logs") else decode_traces
        batches.append(decode(path.read_bytes(), "json" if path.suffix == ".json" else "protobuf").batch)
    return batches


def truth_of(name):
    return json.loads((FRAMEWORKS / name / "truth.json").read_text(encoding="utf-8"))
