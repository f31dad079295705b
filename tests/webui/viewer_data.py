"""Native runs for the viewer's tests."""

import time

MS = 1_000_000
START = time.time_ns() - 3600_000 * MS


def span(id, name="step", parent=None, at=0, ms=10, attributes=None, **fields):
    start = START + at * MS
    times = {"start_ns": start, "end_ns": start + ms * MS}
    return {
        "span_id": id,
        "name": name,
        "parent_span_id": parent,
        "attributes": attributes or {},
        **times,
        **fields,
    }


def tool(id, name, arguments="{}", result="done", **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return span(id, "tool.call", attributes=attributes, **fields)


def model_call(id, model="gpt-4o-mini", tokens=(100, 10), attributes=None, **fields):
    usage = dict(zip(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), tokens, strict=False))
    described = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, **usage}
    return span(id, "chat", attributes=described | (attributes or {}), **fields)


def send(server, project, id, spans=(), client=None, **fields):
    trace = {"project_id": project, "trace_id": id, "status": "ok", "spans": list(spans), **fields}
    answer = (client or server.http).post("/api/v1/traces", json=trace, headers={"Prefer": "return=minimal"})
    assert answer.status_code == 200, answer.text
