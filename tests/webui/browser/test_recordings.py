"""Awkward recordings, and ones that are still arriving, in a real browser."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.replay.rig import SESSION, WORDS, Project
from tests.replay.targets import echo, scripted_agent
from tests.servers import key_entry, running
from tests.webui.viewer_data import model_call, send, span, tool

MARKUP = "</script><img src=/drawn onerror=alert(1)>\"'&amp;"
FRAMEWORKS = Path(__file__).parents[2] / "fixtures" / "frameworks"


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with running(tmp_path_factory.mktemp("data")) as server:
        yield server


def selected(page):
    return page.get_by_role("treeitem", selected=True)


def test_markup_stays_text_on_every_page(page, site):
    parts = [
        {"type": "text", "content": MARKUP},
        {"type": "uri", "modality": "image", "uri": f"{site.url}/drawn"},
    ]
    said = {"gen_ai.input.messages": json.dumps([{"role": "user", "parts": parts}]), MARKUP: MARKUP}
    spans = [
        model_call(
            MARKUP, MARKUP, attributes=said, events=[{"name": MARKUP, "attributes": {MARKUP: MARKUP}}]
        ),
        tool("t", MARKUP, MARKUP, MARKUP, at=20, status="error"),
    ]
    named = dict.fromkeys(("failure_tag", "task_id", "agent_name", "session_key", "person_id"), MARKUP)
    send(site, MARKUP, MARKUP, spans, status="error", artifacts=[{"path": MARKUP}], **named)
    send(site, MARKUP, "..", [tool("t", MARKUP)], task_id=MARKUP)
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    def holds_it_as_text(selector="main"):
        expect(page.locator(selector)).to_contain_text(MARKUP)
        expect(page.locator("img")).to_have_count(0)

    project = f"project_id={quote(MARKUP)}"
    for path in ("overview", "sessions", "agents", "replay"):
        page.goto(f"/{path}?{project}")
        holds_it_as_text()
    page.locator("tr", has=page.get_by_label("error", exact=True)).get_by_role("link").click()
    holds_it_as_text("#panel")
    page.get_by_role("treeitem", name="chat").click()
    expect(page.locator("#panel")).to_contain_text("Attachment, not loaded")
    holds_it_as_text("#tree")
    page.get_by_role("link", name="Compare with known-good").click()
    holds_it_as_text(".steps")
    page.get_by_label("A", exact=True).get_by_role("link").click()
    expect(page.get_by_title("Run id")).to_have_text("..")
    page.goto(f"/sessions/{quote(MARKUP, safe='')}?{project}")
    holds_it_as_text("h1")
    assert f"{site.url}/drawn" not in requested


def test_values_keep_their_digits_and_hide_no_characters(page, site):
    secret = "ghp" + "_" + "a1B2" * 9
    values = {
        "big": 2**63 - 1,
        "json": '{"n": 9223372036854775807}',
        "nul": "a\0b\x1b[2J",
        "note": f"use {secret}",
    }
    send(site, "values", "r", [span("s", "na\0me", attributes=values)])
    page.goto("/replay/r?project_id=values")
    page.get_by_role("treeitem", name=r"na\x00me").click()
    panel = page.locator("#panel")
    expect(panel.get_by_text("9223372036854775807")).to_have_count(2)
    expect(panel).to_contain_text(r"a\x00b\x1b[2J")
    expect(panel.locator("mark.redacted")).to_have_text(re.compile(r"\[REDACTED:\w+\]"))


def test_a_long_value_is_folded_and_a_huge_one_opens_whole(page, site):
    huge = "line of output\n" * 400_000 + "THE END"
    send(site, "long", "r", [tool("t", "read", "word " * 2000 + "last", huge)])
    page.goto("/replay/r?project_id=long")
    page.get_by_role("treeitem", name="read").click()
    page.get_by_role("button", name="Show 8,804 more characters").click()
    assert page.locator(".part").first.inner_text().endswith("word last")
    whole = page.get_by_role("link", name="5,998,807 more characters")
    assert site.http.get(whole.get_attribute("href")).text == huge
    assert len(page.content()) < 200_000


def test_a_large_run_is_walked_folded_searched_and_zoomed_by_keyboard(page, site):
    spans = []
    for n in range(1000):
        spans.append(span(f"g{n}", f"group {n}", at=n * 100, ms=100))
        spans += [span(f"s{n}.{k}", f"item {n}.{k}", f"g{n}", at=n * 100 + k * 10) for k in range(9)]
    spans[7775]["status"] = "error"
    send(site, "large", "r", spans)
    page.goto("/replay/r?project_id=large")
    tree, heading = page.locator("#tree[data-ready]"), page.locator("#panel h2")
    tree.press("End")
    expect(heading).to_have_text("item 999.8")
    assert page.get_by_role("treeitem").count() < 100
    for key, name in (("ArrowLeft", "group 999"), ("ArrowUp", "item 998.8"), ("e", "item 777.4")):
        tree.press(key)
        expect(selected(page)).to_contain_text(name)
        expect(selected(page)).to_be_in_viewport()
    for key in ("ArrowLeft", "z"):
        tree.press(key)
    assert selected(page).locator(".bar").bounding_box()["width"] > 100
    for key in ("ArrowLeft", "ArrowDown"):
        tree.press(key)
    expect(heading).to_have_text("group 778")

    page.get_by_role("button", name="Collapse all").click()
    expect(page.get_by_role("treeitem", name="item")).to_have_count(0)
    page.keyboard.type("/item 12.3\n")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    expect(heading).to_have_text("item 12.3")
    expect(page).to_have_url(re.compile(r"&span=s12\.3$"))


def test_a_large_runs_steps_join_its_page_or_say_why_not(page, site, audit):
    spans = [span(f"s{n}", f"item {n}", at=n) for n in range(1000)]
    spans += [tool("t", "read", at=1000), tool("u", "shell", at=1020, status="error")]
    send(site, "late", "r", spans, status="error", artifacts=[{"path": "report.txt"}])
    held = []
    page.route("**/*steps=1", lambda route: held.append(route))
    page.goto("/replay/r?project_id=late", wait_until="domcontentloaded")
    expect(page.get_by_text("Loading 1,003 spans")).to_be_visible()
    audit()
    page.get_by_label("Find a span").fill("tool.call")
    [request] = held
    request.continue_()
    expect(page.get_by_label("Cause")).to_contain_text("tool.call read")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    expect(selected(page)).to_contain_text("shell")
    expect(page.locator("#panel")).to_contain_text("shell")
    expect(page.get_by_text("report.txt")).to_be_visible()

    page.unroute("**/*steps=1")
    page.get_by_label("Note").fill("seen")
    page.get_by_role("button", name="Annotate").click()
    expect(page.locator("#annotations").get_by_text("seen")).to_be_in_viewport()

    page.route("**/*steps=1", lambda route: route.abort())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    page.problems[:] = [problem for problem in page.problems if "ERR_FAILED" not in problem]


def test_cycles_and_deep_chains_show_each_span_once(page, site):
    chain = [span(f"c{n}", f"link {n}", f"c{n - 1}" if n else None, at=n) for n in range(5000)]
    send(
        site,
        "shapes",
        "r",
        [span("a", "ring", "b"), span("b", "ring", "a"), span("me", "ring", "me"), *chain],
    )
    page.goto("/replay/r?project_id=shapes&span=c4999")
    expect(selected(page)).to_contain_text("level 5001")
    page.get_by_label("Find a span").fill("ring")
    expect(page.get_by_role("treeitem")).to_have_count(3)


def test_an_empty_list_says_how_to_send_and_runs_then_arrive_by_themselves(page, site, audit):
    page.goto("/replay?project_id=live")
    expect(page.get_by_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={site.url}")).to_be_visible()
    audit()
    send(site, "live", "first", [span("s")], task_id="first", status="running")
    page.get_by_role("link", name="first").hover()
    send(site, "live", "second", [span("s", at=50)], task_id="second")
    page.get_by_role("button", name="Show 1 new run").click()
    expect(page.locator("tbody .title")).to_have_text(["second", "first"])

    page.get_by_role("link", name="first").click()
    expect(page.get_by_role("treeitem")).to_have_count(2)
    send(site, "live", "first", [tool("t", "late", at=20, status="error")], status="error")
    expect(page.get_by_role("treeitem", name="late")).to_be_visible()
    expect(page.get_by_label("Cause")).to_contain_text("A tool call failed")


def test_a_dropped_file_is_imported_and_a_bad_one_is_explained(page, site):
    send(site, "source", "exported", [span("s")], task_id="from a file")
    exported = site.http.get("/api/v1/runs/exported/export?format=jsonl").text
    page.goto("/replay?project_id=dropped")
    files = page.evaluate_handle(
        "text => { const d = new DataTransfer(); d.items.add(new File([text], 'run.jsonl')); return d }",
        exported,
    )
    page.dispatch_event("main", "drop", {"dataTransfer": files})
    expect(page.locator("#imports")).to_contain_text("run.jsonl: imported 1 run with 1 span.")
    expect(page.locator("tbody .title")).to_have_text(["from a file"])

    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Import").click()
    chooser.value.set_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"not a trace"})
    expect(page.locator("#imports .bad")).to_contain_text(re.compile("notes.txt: .*JSON"))
    assert "400" in page.problems.pop()
    page.reload()
    page.get_by_role("link", name="See why").click()
    expect(page.locator("#refusals")).to_contain_text("on import")


def test_a_replay_shows_its_progress_and_a_stop_never_looks_like_success(page, site, audit):
    with scripted_agent() as agent:
        agent.hold(WORDS[1])
        project = Project(site).policy(export=True).register(agent.url)
        project.record(answer=lambda text: echo(text).replace("said: ", "said:  "))
        page.goto(f"/session/replay?key={SESSION}&project_id={project.id}")
        page.get_by_role("checkbox").check()
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_label("Progress")).to_contain_text("1 of 3 turns compared")
        expect(page.locator("#turn-1 del .blank.space")).to_have_count(2)
        project.change(contained=True)
        agent.release.set()
        expect(page.get_by_label("Why it did not complete")).to_contain_text("The agent is contained.")
    expect(page.locator(".page-head .badge.bad")).to_have_text("Stopped")
    expect(page.get_by_text("Sent: 2 of 3 turns")).to_be_visible()
    audit()


@pytest.mark.parametrize("capture", ["pydantic-ai", "strands", "google-adk"])
def test_a_frameworks_model_call_reads_as_a_conversation(page, site, capture):
    site.send_capture(FRAMEWORKS / capture, {"x-spanreel-project": capture})
    run = site.get("/runs", project_id=capture, status="ok", order="asc")[0]
    page.goto(f"/replay/{run['id']}")
    page.get_by_role("treeitem", name=re.compile("chat |generate_content")).last.click()
    expect(page.locator("#panel .span-head")).to_contain_text("Model call")
    expect(page.locator("#panel .message.user").last).to_contain_text(run["user_text"])
    expect(page.locator("#panel .message.assistant").last).to_contain_text(run["response_text"])


def test_signing_in_leads_to_the_page_that_was_asked_for(page, serve, audit):
    keyed = serve(
        {"auth": {"keys": [key_entry("writer", "traces:write"), key_entry("reader", "agents:read")]}}
    )
    send(keyed, "p", "r", [tool("t", "search", "private words")], client=keyed.client("writer"))
    page.goto(f"{keyed.url}/replay/r?span=t")
    audit()
    page.get_by_label("API key").fill("reader")
    page.keyboard.press("Enter")
    expect(page.locator("#panel")).to_contain_text("Content is withheld")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    page.problems[:] = [problem for problem in page.problems if not problem.startswith(f"{keyed.url}/")]
