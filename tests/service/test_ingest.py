"""What a sender of trace.v1 is answered."""

from tests.service.files import turn

SECRET = "sk-ant-" + "api03-" + "Ab1Cd2Ef3Gh4" * 4


def test_the_answer_is_the_stored_run_whether_it_is_new_or_not(serve):
    server = serve()
    server.http.put("/api/v1/projects/quiet/content-policy", json={"store": False}).raise_for_status()
    for project_id in ("full", "quiet"):
        first = turn(
            "s", 1, f"my words and {SECRET}", project_id=project_id, events=[{"name": "e"}], pinned=True
        )
        later = {"trace_id": "s-1", "project_id": project_id, "spans": [{"id": "late"}]}
        for spans, document in enumerate((first, later), 1):
            answer = server.post("/traces", document)
            assert answer == server.get("/runs/s-1", project_id=project_id)
            assert len(answer["spans"]) == spans and SECRET not in str(answer)
            assert ("my words" in str(answer)) is (project_id == "full")


def test_a_project_id_that_is_too_long_is_refused_on_every_route(serve):
    server = serve()
    for route in ("traces", "spans", "events/batch", "import", "runs/import"):
        answer = server.http.post(f"/api/v1/{route}", json=turn("s", 1), params={"project_id": "p" * 257})
        assert (answer.status_code, "over 256 characters" in answer.text) == (400, True)
    assert server.get("/runs") == []
