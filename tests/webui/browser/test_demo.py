"""What a newcomer does with the demo, in a real browser."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.servers import spawned


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with spawned(tmp_path_factory.mktemp("demo"), command="demo") as server:
        yield server


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def test_from_a_failed_run_to_its_cause_and_a_known_good_run(page, audit):
    page.goto("/")
    page.get_by_label("Status", exact=True).select_option("failed")
    expect(page).to_have_url(re.compile(r"/replay\?status=failed$"))
    audit()
    page.locator("tr", has_text="policy_block").first.get_by_role("link").click()

    cause, panel = page.get_by_label("Cause"), page.locator("#panel")
    for fact in (
        "A policy blocked a step",
        "policy_block",
        "Evidence: a policy decision",
        "deny refund-limit",
    ):
        expect(cause).to_contain_text(fact)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("issue_refund")
    expect(panel).to_contain_text('"amount_eur": 640')
    expect(page.locator(".event-mark[title='policy.decision']")).to_have_count(2)
    link(cause, "execute_tool find_order").click()
    expect(panel).to_contain_text("Gravel frame")
    page.get_by_role("treeitem", name="chat").last.click()
    expect(panel).to_contain_text("Calls issue_refund")
    audit()
    page.reload()
    expect(panel).to_contain_text("Calls issue_refund")

    link(page, "Compare with known-good").click()
    expect(page.get_by_label("A", exact=True)).to_contain_text("ok")
    expect(page.get_by_label("B", exact=True)).to_contain_text("policy_block")
    page.get_by_label("First divergence").get_by_role("link").click()
    expect(page.locator(".pair:target")).to_be_in_viewport()
    audit()


def test_from_a_session_to_a_replays_difference(page, audit):
    page.goto("/sessions?session_key=pannier-order")
    expect(page.locator("tbody")).to_contain_text("Replayable")
    audit()
    link(page, "Where is my order B-204?").click()
    expect(page.locator(".turn")).to_have_count(3)
    audit()
    link(page, "Replay…").click()
    expect(page.get_by_role("checkbox")).to_have_count(0)
    page.get_by_role("link", name="support-regressed").click()
    expect(page.locator(".words li").last).to_have_text("Danke schön, that's all!")
    box = page.get_by_role("checkbox", name="to support-regressed at http://127.0.0.1:")
    expect(box).not_to_be_checked()
    audit()
    box.check()
    page.get_by_role("button", name="Send 3 messages").click()

    expect(page.locator(".page-head")).to_contain_text("1 of 3 changed")
    changed = page.locator("#turn-2")
    expect(changed.locator("del").first).to_have_text("30")
    expect(changed.locator("ins").first).to_have_text("14")
    expect(changed).to_contain_text("find_order inserted")
    audit()
    link(changed, "Compare steps").click()
    expect(page.locator(".pair.inserted", has_text="find_order")).to_be_visible()
    page.go_back()
    page.go_back()
    expect(box).not_to_be_checked()
    link(page, "Replays").click()
    expect(page.locator("tbody")).to_contain_text("1 of 3 changed")
    audit()


def test_the_list_is_searched_filtered_sorted_and_paged_through_its_address(page):
    page.goto("/replay?limit=2")
    page.keyboard.press("/")
    page.keyboard.type("11-speed\n")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Failure tag").fill("loop")
    page.get_by_label("From").fill("48h")
    page.get_by_role("button", name="Apply").click()
    expect(page).to_have_url(re.compile(r"\?q=11-speed&failure_tag=loop&limit=2&since=48h$"))
    expect(page.locator("tbody .tag")).to_have_text(["loop", "loop"])
    with page.expect_download() as download:
        link(page, "CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert [row["failure_tag"] for row in csv.DictReader(file)] == ["loop", "loop"]

    page.get_by_role("link", name="Remove the filter").click()
    page.get_by_role("link", name="Tokens").click()
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Tokens")
    expect(page.locator("tbody .tag")).to_have_text(["loop", "loop"])
    link(page, "Next page").click()
    expect(link(page, "First page")).to_be_visible()
    expect(page.locator("tbody .tag")).to_have_count(0)
    expect(page.get_by_role("searchbox")).to_have_value("11-speed")


def test_two_runs_from_different_searches_are_ticked_and_compared_by_keyboard(page):
    for query in ("failure_tag=timeout", "task_id=order-status&status=ok"):
        page.goto(f"/replay?{query}")
        page.keyboard.type("jx")
    link(page, "Compare").press("Enter")
    expect(page.locator(".steps")).to_contain_text("track_parcel")
    expect(page.locator(".halves")).to_contain_text("timeout")


def test_a_run_is_pinned_annotated_and_exported(page):
    page.goto("/replay?failure_tag=rate_limit")
    page.keyboard.type("j\n")
    page.get_by_role("button", name="Pin").click()
    expect(page.get_by_role("button", name="Pin", pressed=True)).to_be_visible()
    page.get_by_label("Note").fill("Ask for a higher quota.")
    page.get_by_label("Label").fill("quota")
    page.get_by_label("On the selected span").check()
    page.get_by_role("button", name="Annotate").click()
    expect(page.locator("#annotations")).to_contain_text("Ask for a higher quota.")
    expect(link(page, "a span")).to_be_visible()
    page.get_by_text("Export", exact=True).click()
    for name, key in (
        ("trace.v1 JSON", "spans"),
        ("trace.v1 JSONL", "record_type"),
        ("OpenTelemetry JSON", "resourceSpans"),
    ):
        with page.expect_download() as download:
            link(page, name).click()
        assert key in json.JSONDecoder().raw_decode(download.value.path().read_text())[0]
    page.goto("/replay?pinned=true&label=quota")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_each_part_of_the_overview_leads_to_its_runs(page, audit):
    page.goto("/overview?until=10m")
    expect(page.get_by_role("link", name="track_parcel")).to_be_visible()
    audit()
    bar = page.get_by_role("group", name="Failures by tag").locator("a").first
    bar.press("ArrowRight")
    reading = page.locator(".chart", has_text="Failures by tag").locator(".reading").inner_text()
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(sum(map(int, re.findall(r"· \w+ (\d+)", reading))))
    page.go_back()
    page.get_by_role("link", name="issue_refund").click()
    expect(page.locator("tbody tr").first).to_contain_text("policy_block")


def test_an_agent_is_registered_enabled_driven_contained_and_removed(page, site, audit):
    page.goto("/agents?project_id=trial")
    page.get_by_label("Name", exact=True).fill("candidate")
    page.get_by_label("Base URL").fill(site.get("/assets")[0]["url"])
    audit()
    page.get_by_role("button", name="Register").click()
    expect(page.get_by_text("while it is disabled")).to_be_visible()
    page.get_by_role("button", name="Enable").click()
    page.get_by_label("Message").fill("Where is my order B-204?")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#attempts")).to_contain_text("due on Friday")
    audit()
    page.get_by_role("button", name="Contain").click()
    expect(page.get_by_text("while it is contained")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_text("Change or remove").click()
    page.get_by_role("button", name="Remove the agent").click()
    expect(page.get_by_text("No agent is registered.")).to_be_visible()

    page.get_by_label("Export", exact=True).check()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved")).to_be_visible()
    assert site.get("/projects/trial/content-policy") == {"store": True, "export": True, "read": True}


def test_the_chosen_theme_and_project_carry_over_to_other_pages(page):
    page.goto("/replay?status=failed&limit=1")
    page.get_by_label("Switch between light and dark").click()
    page.locator(".switcher summary").press("Enter")
    link(page, "demo").click()
    expect(page).to_have_url(re.compile(r"\?status=failed&project_id=demo$"))
    link(page, "Agents").click()
    expect(page.locator(".switcher summary")).to_contain_text("demo")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
