"""What the viewer's pages say, to each kind of key."""

import csv
import html
import io
import json
import re

import pytest

from tests.replay.rig import SESSION, WORDS, Project
from tests.replay.targets import scripted_agent
from tests.servers import key_entry, running
from tests.webui.viewer_data import MS, START, model_call, send, span, tool


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running(tmp_path_factory.mktemp("data"), {"replay": {"max_turns": 30}}) as server:
        yield server


def words(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"(?s)<script.*?</script>|<[^>]+>", " ", response.text)).split())


def read(server, path, status=200, **params):
    return words(server.http.get(path, params=params or None), status)


def hidden_fields(response):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text))


def rows_of(response):
    return json.loads(re.search(r'id="rows"[^>]*>(.*?)</script>', response.text)[1])


def test_every_view_of_cost_says_what_it_leaves_out(site):
    calls = [
        model_call("a", tokens=(1, 0)),
        model_call("b", "home-made", at=20),
        model_call("c", tokens=(), at=40),
    ]
    send(site, "cost", "gaps", calls, session_key="s", person_id="p")
    paths = ("replay", "replay/gaps", "sessions", "sessions/s", "overview", "overview/rankings")
    for path in (*paths, "compare?left=gaps&right=gaps"):
        page = words(site.http.get(f"/{path}{'&' if '?' in path else '?'}project_id=cost"))
        assert "<$0.000001 1 unpriced 1 without usage" in page, path


def test_the_waterfalls_rows_add_up_to_the_run_and_count_a_restated_total_once(site):
    restated = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 200}
    spans = [span("agent", ms=90, attributes=restated), span("inner", parent="agent", ms=50)]
    spans += [model_call("a", parent="inner", at=1), model_call("b", parent="agent", at=60)]
    send(site, "sums", "sums", spans)
    tokens = {row[0]: row[10] for row in rows_of(site.http.get("/replay/sums"))}
    assert tokens == {"agent": "220", "inner": "110", "a": "110", "b": "110"}


def test_the_cause_names_the_decision_made_before_the_failure_and_no_later_one(site):
    def decision(action, at):
        return {"name": "policy.decision", "timestamp_ns": START + at * MS, "attributes": {"action": action}}

    spans = [
        tool("read", "read_file", events=[decision("warn", 1)]),
        tool("run", "shell", at=20, status="timeout"),
    ]
    send(
        site, "cause", "cause", [*spans, span("tidy", at=40, events=[decision("allow", 41)])], status="error"
    )
    page = read(site, "/replay/cause")
    assert (
        "Tool call before tool.call read_file Last policy decision warn Failing step tool.call shell" in page
    )


def test_a_large_runs_page_says_how_it_ended_and_leaves_its_steps_to_a_second_request(site, monkeypatch):
    monkeypatch.setattr("spanreel.webui.pages.run_page.MOST_RECORDS_AT_ONCE", 2)
    send(site, "large", "large", [model_call("a"), tool("b", "shell", at=20, status="error")], status="error")
    first = site.http.get("/replay/large?span=a")
    assert "Tokens 110" in words(first) and "A tool call failed" in words(first)
    assert 'id="rows"' not in first.text
    full = site.http.get(html.unescape(re.search(r'id="steps" href="([^"]*)"', first.text)[1]))
    assert [row[0] for row in rows_of(full)[1:]] == ["a", "b"]
    assert "Failing step tool.call shell" in words(full) and 'data-selected="a"' in full.text

    seen = {"X-Seen-Version": re.search(r'data-version="([^"]*)"', full.text)[1]}
    assert site.http.get("/replay/large", headers=seen).status_code == 204
    send(site, "large", "large", [span("c", at=40)], status="error")
    assert len(rows_of(site.http.get("/replay/large", headers=seen))) == 4


def test_a_result_in_a_spans_output_is_named_after_its_call(site):
    parts = [
        {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {}},
        {"type": "tool_call_response", "id": "c1", "response": "found"},
    ]
    said = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])}
    send(site, "named", "named", [model_call("a", attributes=said)])
    assert "Result of lookup found" in read(site, "/run/span", id="named", span="a")


def test_a_form_that_is_too_large_is_told_the_limit(site):
    refused = site.client().post("/run/annotations?id=r", data={"note": "a" * 2**20})
    assert "may hold 1 MiB at most" in words(refused, 413)


def test_a_run_id_that_two_projects_have_needs_its_project(site):
    for project in ("one", "two"):
        send(site, project, "shared", task_id=f"task of {project}")
    assert "several projects: one, two" in read(site, "/replay/shared", 409)
    assert "task of two" in read(site, "/replay/shared", project_id="two")


def test_the_charts_by_model_share_the_overviews_axis_and_filters(site):
    for n, model in enumerate(("gpt-4o-mini", "gpt-4o")):
        send(site, "usage", f"usage{n}", [model_call("a", model, at=n * 90_000)])
    send(site, "not usage", "usage", [model_call("a", "elsewhere")])
    page = site.http.get("/overview?project_id=usage").text
    charts = site.http.get(html.unescape(re.search(r'data-load="(/overview/usage[^"]*)"', page)[1]))
    assert "gpt-4o-mini 110" in words(charts) and "elsewhere" not in words(charts)
    for part in (r'text-anchor="middle">([^<]*)', r'class="hit" x="([^"]*)', r"since=([^&]*)"):
        assert set(re.findall(part, charts.text)) == set(re.findall(part, page)) != set()


def test_a_run_with_only_events_shows_them_a_page_at_a_time(site):
    send(site, "events", "events", status="running")
    events = [{"name": f"note.{n}", "timestamp_ns": START + n} for n in range(201)]
    site.post("/events/batch", {"trace_id": "events", "events": events})
    assert "Events of the whole run 201" in read(site, "/replay/events")
    assert "Show more events (1 left)" in read(site, "/run/events", id="events")
    assert read(site, "/run/events", id="events", events_from=200).startswith("note.200")


def test_one_inserted_tool_call_is_all_that_a_comparison_shows(site):
    steps = [tool(f"t{n}", "search", json.dumps({"page": n}), at=n * 20) for n in range(60)]
    send(site, "compare", "before", steps)
    send(site, "compare", "after", [*steps, tool("new", "search", '{"page": "extra"}', at=610)])
    response = site.http.get("/compare?left=before&right=after")
    assert re.findall(r'class="pair (changed|inserted|removed)', response.text) == ["inserted"]
    assert "1 inserted · 61 same" in words(response)
    assert "Show 26 identical steps" in words(response)
    assert '{"page":"extra"}' in words(response)


def test_csv_holds_every_matching_run_and_no_formula(site, monkeypatch):
    monkeypatch.setattr("spanreel.webui.run_query.MAX_PAGE", 2)
    names = ["=cmd()", " +1", "@x", "-2", 'café, "quoted"\nline', "\x1b[2J"]
    for n, name in enumerate(names):
        send(site, "csv", f"csv{n}", [span("s", at=n)], task_id=name)
    response = site.http.get("/runs.csv?project_id=csv&order=asc&limit=1")
    tasks = [row["task_id"] for row in csv.DictReader(io.StringIO(response.content.decode("utf-8-sig")))]
    assert tasks == ["'=cmd()", "' +1", "'@x", "'-2", names[4], r"\x1b[2J"]


def test_a_list_that_has_not_changed_is_not_sent_again(site):
    send(site, "poll", "poll1")
    seen = {
        "X-Seen-Version": re.search(r'data-version="(\w+)"', site.http.get("/replay?project_id=poll").text)[1]
    }
    assert site.http.get("/replay?project_id=poll", headers=seen).status_code == 204
    send(site, "poll", "poll2")
    assert site.http.get("/replay?project_id=poll", headers=seen).status_code == 200


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/replay?since=soon", 400, "`since` must be an age"),
        ("/overview?modle=x", 400, "model"),
        ("/overview/usage?first=soon", 400, "`first` must be a whole number"),
        ("/sessions?cursor=x", 400, "`cursor` must be"),
        ("/replay/nothing", 404, "no run with that id"),
        ("/replay/nothing?project_id=p", 404, "no run with that id"),
        ("/compare?left=x", 400, "needs two runs"),
        ("/replays/nothing", 404, "no replay with that id"),
        ("/agents/nothing", 404, "Not found"),
    ],
)
def test_a_wrong_address_is_explained(site, path, status, said):
    assert said in read(site, path, status)


def test_times_at_the_ends_of_the_range_still_chart(site):
    send(site, "times", "early", [span("s") | {"start_ns": 1, "end_ns": None}])
    send(site, "times", "late", [span("s") | {"start_ns": 2**63 - 2, "end_ns": 2**63 - 1}])
    for path in ("/overview", "/replay", "/replay/early", "/replay/late"):
        assert "Spanreel" in read(site, path, project_id="times")
    assert "No usage" in read(site, "/overview/usage", project_id="times", last=10**17)


def test_a_transcript_is_paged_and_says_why_it_cannot_be_replayed(site):
    project = Project(site).record([f"question {n}." for n in range(1, 23)], person=None)
    first, second = (read(site, f"/sessions/{SESSION}", project_id=project.id, page=n) for n in (1, 2))
    assert "question 20." in first and "question 21." not in first
    assert "Turn 22" in second and "question 20." not in second
    assert "can't be replayed. The session does not say whose words these are." in first


def test_the_replay_form_sends_only_what_was_shown_and_confirmed_and_only_once(site):
    with scripted_agent() as agent:
        project = Project(site).policy(export=True).record(WORDS[:2]).register(agent.url)
        browser, form = site.client(), f"/session/replay?key={SESSION}&project_id={project.id}"

        def submit(fields):
            return browser.post(form, data=fields, follow_redirects=True)

        assert "Nobody confirmed" in words(submit(hidden_fields(browser.get(form))))
        stale = hidden_fields(browser.get(form)) | {"confirm": "true"}
        project.record(WORDS[2:], first=3)
        assert "changed after you saw it" in words(submit(stale), 409)
        assert agent.heard == []

        fresh = hidden_fields(browser.get(form)) | {"confirm": "true"}
        started = submit(fresh).url
        assert submit(fresh).url == started
        project.result(started.path.rpartition("/")[2])
        assert "All the same" in words(browser.get(started))
        assert agent.heard == WORDS
        project.policy(export=False)
        assert "denies sending content" in words(browser.get(form))
        assert 'name="confirm"' not in browser.get(form).text


def test_a_stale_policy_form_undoes_no_other_decision(site):
    project, browser = Project(site).policy(export=True), site.client()
    token = hidden_fields(browser.get("/agents"))["csrf_token"]
    project.policy(export=False)
    form = {"csrf_token": token, "was": ["store", "read", "export"], "store": "on", "export": "on"}
    browser.post(f"/policy?project={project.id}", data=form)
    assert site.get(f"/projects/{project.id}/content-policy") == {
        "store": True,
        "export": False,
        "read": False,
    }


def test_a_refused_registration_keeps_the_form_but_not_the_credential(site):
    browser = site.client()
    form = {
        "csrf_token": hidden_fields(browser.get("/agents"))["csrf_token"],
        "project_id": "p",
        "name": "mine",
    }
    response = browser.post(
        "/agents", data=form | {"url": site.url, "credential": "hush", "driver_config": "{"}
    )
    assert "must be a JSON object" in words(response, 400)
    assert 'value="mine"' in response.text and "hush" not in response.text


def test_each_key_sees_its_own_projects_content_and_actions(serve):
    scopes = {"admin": ["admin"], "reader": ["agents:read"], "content": ["agents:content:read"]}
    keys = [key_entry(name, *granted) for name, granted in scopes.items()]
    server = serve({"auth": {"keys": [*keys, key_entry("other", "admin", projects=["elsewhere"])]}})
    admin = server.client("admin")
    long = "private " * 10_000
    send(server, "shop", "r", [tool("t", "search", long)], client=admin, session_key="s", person_id="p")
    admin.post("/api/v1/traces", content=b"{")
    run = "/replay/r?project_id=shop&span=t"
    whole = html.unescape(re.search(r'href="([^"]*whole=[^"]*)"', admin.get(run).text)[1])
    assert admin.get(whole).text == long
    assert "refused" in words(admin.get("/replay"))

    paths = (run, whole, "/replay", "/sessions", "/sessions/s", "/compare?left=r&right=r")
    for path in (*paths, f"{run}&steps=1", "/run/span?id=r&span=t"):
        page = words(server.client("reader").get(path))
        assert "Content is withheld" in page and "private" not in page, path
    for path in (*paths, "/overview", "/agents"):
        assert not re.search(
            r'name="csrf_token"|data-pin|data-import', server.client("content").get(path).text
        ), path
        assert not re.search(
            "private|search<|refused since|bad_input", server.client("other").get(path).text
        ), path
    assert "shop" not in server.client("other").get("/replay").text
    assert words(server.client("other").get("/switcher")) == "All projects elsewhere"
    assert words(admin.get("/switcher")) == "All projects shop"


def test_a_server_with_no_store_says_so(serve, tmp_path):
    pipeline = {"receivers": ["otlp", "trace_v1"], "exporters": ["file"]}
    exporters = {"file": {"path": str(tmp_path / "out.jsonl")}}
    server = serve({"exporters": exporters, "service": {"pipelines": {"traces": pipeline}}})
    for path in ("/replay", "/replay/r", "/compare", "/sessions", "/replays", "/overview"):
        assert "This server only forwards" in read(server, path)
    assert "No agent is registered." in read(server, "/agents")
