"""Replays and aliases name sessions and people as the store does, whatever else is hashed."""

import pytest

from tests.replay.rig import SESSION, WORDS, Project, ending
from tests.servers import running

HASH = {"attributes": {"actions": [{"action": "hash", "key": "user.id"}]}}
STORING = {"receivers": ["otlp", "trace_v1"], "exporters": ["duckdb"]}


def test_a_session_keeps_its_key_when_only_people_are_hashed(tmp_path, target):
    pipelines = {"traces": STORING | {"processors": ["attributes", "redaction"]}}
    with running(tmp_path, {"processors": HASH, "service": {"pipelines": pipelines}}) as server:
        project = Project(server).policy(export=True).load({SESSION: WORDS}).register(target.url)
        check, result = server.get(f"/sessions/{SESSION}/replay-check"), project.replay()

        assert ending(result) == ("COMPLETED", None)
        assert (check["session_key"], result["session_key"]) == (SESSION, SESSION)
        assert result["person_id"].startswith("hashed_")


@pytest.mark.parametrize("order", [1, -1])
def test_an_alias_is_not_hashed_by_a_pipeline_that_only_forwards(tmp_path, order):
    outside = {"receivers": ["otlp"], "processors": ["attributes"], "exporters": ["file"]}
    config = {
        "processors": HASH,
        "exporters": {"file": {"path": str(tmp_path / "out.jsonl")}},
        "service": {"pipelines": dict([("traces", STORING), ("traces/outside", outside)][::order])},
    }
    with running(tmp_path / "data", config) as server:
        project = Project(server).record(WORDS[:1], person="anon")
        server.post("/persons/ann/aliases", {"project_id": project.id, "alias": "anon"})

        assert [run["person_id"] for run in server.get("/runs", person_id="ann")] == ["anon"]
