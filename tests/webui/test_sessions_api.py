"""The routes that list, read and pin sessions."""

import json

from tests.servers import key_entry
from tests.service.files import FRAMEWORKS, turn


def record(client, *arguments, **fields):
    client.post("/api/v1/traces", json=turn(*arguments, **fields)).raise_for_status()


def test_a_session_has_its_turns_in_order_and_totals_that_match_the_stats(server):
    server.send_capture(FRAMEWORKS / "pydantic-ai")
    [head] = server.get("/sessions")
    session, stats = (
        server.get(f"/sessions/{head['session_key']}"),
        server.get("/stats", session_key=head["session_key"]),
    )
    runs = server.get("/runs", order="asc", session_key=head["session_key"])
    assert [(each["run_ids"], each["user_text"], each["response"]) for each in session.pop("turns")] == [
        ([run["id"]], run["user_text"], run["response_text"]) for run in runs
    ]
    assert session == head and head["total_tokens"] > 0
    for name in ("runs", "input_tokens", "output_tokens", "total_cost_micros", "unpriced_calls"):
        assert head[name] == stats[name]


def test_sessions_page_latest_first_and_a_filter_picks_whole_sessions(server):
    for number, key in enumerate("abcb"):
        record(server.http, key, number, status="error" if number == 1 else "ok")
    first = server.http.get("/api/v1/sessions?limit=2")
    rest = server.http.get(first.links["next"]["url"])
    assert [each["session_key"] for each in first.json() + rest.json()] == ["b", "c", "a"]
    assert "next" not in rest.links
    [failed] = server.get("/sessions", status="failed")
    assert (failed["session_key"], failed["turn_count"], failed["failed_turns"]) == ("b", 2, 1)
    assert server.http.get("/api/v1/sessions?sort=cost").status_code == 400


def test_a_key_in_two_projects_needs_the_project(server):
    for project_id in ("one", "two"):
        record(server.http, "a/b", 1, project_id=project_id)
    assert server.http.get("/api/v1/sessions/a%2Fb").status_code == 409
    assert server.get("/sessions/a%2Fb", project_id="two")["project_id"] == "two"


def test_a_writer_can_pin_and_a_plain_reader_sees_no_words(serve):
    keys = [key_entry("writer", "traces:write"), key_entry("plain", "agents:read")]
    server = serve({"auth": {"keys": [*keys, key_entry("other", "traces:write", projects=["other"])]}})
    writer, plain = server.client("writer"), server.client("plain")
    for number in (1, 2):
        record(writer, "s", number, said="private words")
    assert plain.post("/api/v1/sessions/s/pin").status_code == 403
    assert server.client("other").post("/api/v1/sessions/s/pin").status_code == 404
    assert writer.post("/api/v1/sessions/s/pin").json()["run_ids"] == ["s-1", "s-2"]
    session = plain.get("/api/v1/sessions/s").json()
    assert (session["pinned"], session["content_withheld"], len(session["turns"])) == (True, True, 2)
    assert "private" not in json.dumps(session)
    writer.post("/api/v1/sessions/s/pin", json={"pinned": False})
    assert plain.get("/api/v1/runs?pinned=true").json() == []
