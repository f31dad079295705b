"""Registering agents, who may see what of a replay, and the links to the target's own runs."""

import stat

import pytest

from spanreel.model.errors import ConfigError
from spanreel.storage.credentials import Credentials
from tests.replay.rig import PERSON, SECRET, SESSION, WORDS, Project, ending, record_run
from tests.replay.targets import echo
from tests.servers import key_entry

CONTENT = ("user_text", "original_response", "replay_response", "replay_reply_json")


def test_an_agent_starts_disabled_and_its_credential_is_write_only(project, target):
    new = {
        "project_id": project.id,
        "name": "a",
        "driver": "a2a",
        "url": target.url,
        "credential": "only-in-this-test",
    }
    project.agent = agent = project.server.post("/assets", new)
    project.path = f"/api/v1/assets/{agent['id']}"

    assert (agent["outbound_enabled"], agent["contained"], agent["has_credential"]) == (False, False, True)
    assert project.server.get("/assets", project_id=project.id) == [agent] == [project.change()]
    assert "only-in-this-test" not in project.server.http.get(project.path).text
    assert (project.drive()["outcome"], target.requests) == ("target_disabled", [])
    assert [attempt["sent"] for attempt in project.attempts()] == [False]
    file = project.server.data_dir / "credentials.json"
    assert (stat.S_IMODE(file.stat().st_mode), "only-in-this-test" in file.read_text()) == (0o600, True)

    assert project.change(url=target.url)["has_credential"]
    assert not project.change(url=f"{target.url}/moved")["has_credential"]
    assert "only-in-this-test" not in file.read_text()
    assert project.change(url=target.url, credential="another-one")["has_credential"]
    project.server.http.delete(project.path).raise_for_status()
    assert (project.server.http.get(project.path).status_code, "another-one" in file.read_text()) == (
        404,
        False,
    )


def test_a_damaged_credentials_file_is_named_and_not_quoted(tmp_path):
    (tmp_path / "credentials.json").write_text('{"a": "open-sesame"')
    with pytest.raises(ConfigError, match=r"credentials\.json") as caught:
        Credentials(tmp_path)
    assert "open-sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"driver": "a2b"}, "Did you mean 'a2a'"),
        ({"driver_config": {"own_contxt_id": True}}, "own_context_id"),
        ({"driver_config": {"credential_header": "X: y\n"}}, "credential_header"),
        ({"driver": "openai_chat", "driver_config": {"parameters": {"stream": True}}}, "stream"),
        ({"url": "localhost:9"}, "not valid"),
        ({"url": f"https://agent.example/?key={SECRET}"}, "credential"),
        ({"url": "http://agent.example", "credential": SECRET}, "allow_plain_http"),
        ({"credential": f"{SECRET}\nX-Other: 1"}, "one line"),
        ({"contained": False}, "unknown field"),
    ],
)
def test_a_fault_is_reported_at_registration(project, target, fields, says):
    new = {"project_id": project.id, "name": "a", "url": target.url}
    answer = project.server.http.post("/api/v1/assets", json=new | fields)
    assert (answer.status_code, says in answer.text, SECRET in answer.text) == (400, True, False), answer.text
    assert (project.server.get("/assets", project_id=project.id), target.requests) == ([], [])


def test_leave_for_plain_http_ends_with_the_url(project):
    project.register(
        "http://agent.example", credential="open-sesame", allow_plain_http=True, outbound_enabled=False
    )
    moved = project.server.http.patch(project.path, json={"url": "http://other.example", "credential": "x"})
    assert (moved.status_code, project.change()) == (400, project.agent)


def test_only_a_malformed_body_or_an_unknown_agent_is_an_error(ready, target):
    def status(path, **fields):
        return ready.server.http.post(f"{path}/session-replays", json=ready.body() | fields).status_code

    assert status(ready.path, url=target.url) == status(ready.path, session_key=7) == 400
    assert status(ready.path, scope={"project_id": ready.id, "url": target.url}) == 400
    assert status("/api/v1/assets/unknown") == status(ready.path, scope={"project_id": "other"}) == 404
    assert (ready.replays(), target.requests) == ([], [])


def test_a_dry_run_shows_the_words_and_what_stands_in_the_way(ready, target):
    def check(**params):
        return ready.server.get(f"/sessions/{SESSION}/replay-check", asset_id=ready.agent["id"], **params)

    assert (check()["replayable"], check()["turns_total"], check()["obstacle"]) == (True, 3, None)
    assert [turn["user_text"] for turn in check()["turns"]] == WORDS
    ready.policy(export=False, read=False)
    assert (check()["replayable"], check()["obstacle"]["code"]) == (True, "content_export_denied")
    assert [turn["user_text"] for turn in check()["turns"]] == [""] * 3
    assert (ready.replays(), ready.attempts(), target.requests) == ([], [], [])


def test_an_alias_makes_two_ids_one_person(ready):
    ready.record(["Me again"], person="on-a-phone", first=4)
    ready.server.post(f"/persons/{PERSON}/aliases", {"project_id": ready.id, "alias": "on-a-phone"})
    result = ready.replay()
    assert (*ending(result), result["person_id"]) == ("COMPLETED", None, PERSON)


def test_a_drive_is_answered_but_not_kept_where_storing_is_denied(project, target):
    project.policy(store=False).register(target.url)
    assert project.drive("Private")["reply"] == [echo("Private")]
    [attempt] = project.attempts()
    assert (attempt["message"], attempt["reply"], attempt["content_withheld"]) == ("", [], "not_stored")


def test_lists_are_paged(ready):
    ids = [ready.replay()["id"] for _ in range(3)][::-1]
    attempts = [attempt["id"] for attempt in ready.attempts()][::-1]
    replays = f"/api/v1/agent-session-replays?project_id={ready.id}&limit=2"
    for url, expected in ((replays, ids), (f"{ready.path}/drive-attempts?limit=4", attempts)):
        seen = []
        while url:
            answer = ready.server.http.get(url)
            seen, url = seen + [each["id"] for each in answer.json()], answer.links.get("next", {}).get("url")
        assert seen == expected
    assert ready.replays(session_key="other") == ready.replays(asset_id="other") == []


def test_a_turn_links_to_the_run_that_arrives_later_and_that_run_joins_no_session(project, target):
    record_run(project.server, project.id, "Hi", {"search": "ferry", "book": "noon"}, 1000)
    id = project.register(target.url).replay()["id"]
    assert project.result(id)["turns"][0]["replay_run_id"] is None

    headers = target.posts[0].headers
    record_run(project.server, project.id, "Hi", {"pay": "card", "search": "bus"}, 3000, headers=headers)

    [turn] = project.result(id)["turns"]
    assert (turn["replay_run_id"], turn["replay_run_status"]) == (headers["traceparent"].split("-")[1], "ok")
    changes = turn["changes"]
    assert [(tool["tool"], tool["kind"], tool["fields"]) for tool in changes["tools"]] == [
        ("pay", "inserted", []),
        ("search", "changed", ["arguments"]),
        ("book", "removed", []),
    ]
    spent = [
        (changes[side]["input_tokens"], changes[side]["total_cost_micros"]) for side in ("original", "replay")
    ]
    assert spent == [(1000, 2500), (3000, 7500)]
    assert project.replay()["turns_total"] == 1


def test_each_key_sees_only_what_its_scopes_and_projects_allow(serve, target):
    keys = [
        key_entry("admin", "admin"),
        key_entry("reader", "agents:read", projects=["shop"]),
        key_entry("writer", "agents:write"),
        key_entry("stranger", "admin", projects=["staging"]),
    ]
    server = serve({"auth": {"keys": keys}})
    server.http = server.client("admin")
    reader, writer, stranger = map(server.client, ("reader", "writer", "stranger"))
    project = (
        Project(server, "shop")
        .policy(export=True)
        .register(target.url, driver_config={"own_context_id": False})
    )
    record_run(server, "shop", "Private words", {}, 10, key="admin")
    path = f"/api/v1/agent-session-replays/{project.replay()['id']}"
    record_run(server, "staging", "Private words", {}, 10, headers=target.posts[0].headers, key="admin")

    whole, partial = server.http.get(path).json(), reader.get(path).json()
    assert (whole["turns"][0]["replay_project_id"], partial["turns"][0]["replay_run_id"]) == ("staging", None)
    assert (partial["content_withheld"], partial["turns_matched"]) == ("missing_scope", 1)
    assert partial["turns"][0]["replay_sha256"] == whole["turns"][0]["replay_sha256"]
    assert [(bool(whole["turns"][0][name]), partial["turns"][0][name] or None) for name in CONTENT] == [
        (True, None)
    ] * 4

    drive = {"scope": {"project_id": "shop"}, "message": "Private words"}
    answers = [
        writer.post(f"{project.path}/drive", json=drive),
        reader.get(f"{project.path}/drive-attempts"),
        reader.get("/api/v1/agent-session-replays"),
        reader.get(f"/api/v1/sessions/{SESSION}/replay-check"),
        reader.get(project.path),
    ]
    assert [(a.status_code, "Private" in a.text, "missing_scope" in a.text) for a in answers] == [
        (200, False, True)
    ] * 5
    assert writer.post(f"{project.path}/session-replays", json=project.body()).status_code == 403
    assert [stranger.get(each).status_code for each in (path, project.path)] == [404, 404]
    assert stranger.get("/api/v1/agent-session-replays").json() == stranger.get("/api/v1/assets").json() == []

    project.policy(read=False)
    hidden = project.replay()
    assert (hidden["status"], hidden["content_withheld"], "Private" in str(hidden)) == (
        "COMPLETED",
        "policy_denies_read",
        False,
    )
