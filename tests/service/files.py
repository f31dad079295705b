"""Files to import, and ways to import them."""

import json
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "fixtures" / "trace-v1"
FRAMEWORKS = SAMPLES.parent / "frameworks"
START = 1_798_761_600 * 10**9


def trace_id(number):
    return f"{number:032x}"


def otlp_span(run, number, parent=None, **attributes):
    return {
        "traceId": trace_id(run),
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": f"step {number}",
        "startTimeUnixNano": str(START + number),
        "endTimeUnixNano": str(START + 10**9),
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
    }


def spans_request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def logs_request(run, span, body):
    record = {"traceId": trace_id(run), "spanId": f"{span:016x}", "body": {"stringValue": body}}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def turn(session_key, number, said="hello", **fields):
    """A trace.v1 request for one whole turn, which can be replayed."""
    words = {"input.value": said, "output.value": "answer"}
    root = {"name": "agent.run", "start_ns": START + number, "duration_ms": 1, "attributes": words}
    named = {"trace_id": f"{session_key}-{number}", "session_key": session_key, "person_id": "person"}
    return {**named, "status": "ok", "spans": [root], **fields}


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents).encode()


def imported(client, content, **params):
    response = client.post("/api/v1/import", content=content, params=params)
    assert response.status_code == 200, response.text
    return json.loads(response.text.splitlines()[-1])["result"]


def refusal(client, content, status=400, **params):
    response = client.post("/api/v1/import", content=content, params=params)
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def exported(server, path, format, **params):
    response = server.http.get(f"/api/v1{path}/export", params={"format": format, **params})
    assert response.status_code == 200, response.text
    return response.content
