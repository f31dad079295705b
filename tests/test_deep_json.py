"""A text attribute may hold JSON of any depth, which the limit on nesting never sees."""

import sys

import pytest

from spanreel.model.conventions.plan import CONVENTIONS
from tests.servers import running
from tests.webui.viewer_data import model_call, send, span

SOURCES = sorted(
    {
        *(source.key for source in (*c.inputs, *c.outputs, *c.tool_arguments, *c.tool_result))
        for c in CONVENTIONS
    }
)
SHAPES = {
    "lists": ("[", "]"),
    "objects": ('{"b":1,"a":', "}"),
    "messages": ('[{"role":"user","content":', "}]"),
    "results": ('[{"type":"tool_result","content":', "}]"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_stored_shown_and_compared_at_its_own_size(server, shape):
    opening, closing = SHAPES[shape]
    depth = sys.getrecursionlimit() + 100  # Too deep for Python code to walk, but not for C code to parse.
    left, right = f"{shape}-1", f"{shape}-2"
    for run in (left, right):
        text = f'{opening * depth}"{run}"{closing * depth}'
        spans = [model_call(f"model-{key}", attributes={key: text}) for key in SOURCES]
        tool = {"gen_ai.operation.name": "execute_tool"}
        spans += [span(f"tool-{key}", attributes=tool | {key: text}) for key in SOURCES]
        send(server, "default", run, spans)

    bundle = server.get(f"/runs/{right}")
    assert bundle["run"]["status"] == "ok"
    assert sum(text in each["attributes"].values() for each in bundle["spans"]) == len(spans)
    assert server.post("/compare", {"left_trace_id": left, "right_trace_id": right})
    for path in (f"/replay/{right}", f"/compare?left={left}&right={right}"):
        assert server.http.get(path).status_code == 200
    for each in spans:
        panel = server.http.get("/run/span", params={"id": right, "span": each["span_id"]})
        assert panel.status_code == 200
        assert len(panel.content) < 20 * len(text)
