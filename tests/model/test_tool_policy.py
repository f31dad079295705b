"""The first rule that matches decides, and doubt counts against the call."""

import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanreel.collector.yaml_file import convert
from spanreel.model.tool_policy import PolicyFile, ToolPolicy


def policy(default, *rules):
    return ToolPolicy(convert({"default": default, "rules": list(rules)}, PolicyFile))


def matches(action, rule, tool="tool", arguments=None):
    other = "allow" if action == "deny" else "deny"
    return policy(other, {"action": action, **rule}).decide(tool, arguments or {}).action == action


def test_the_first_match_decides_and_the_default_takes_the_rest():
    rules = policy(
        "deny",
        {"action": "deny", "tool": "read_secret", "reason": "Private.", "name": "secrets"},
        {"action": "allow", "tool": ["read_*", {"regex": "list_(files|folders)"}]},
    )
    decided = [rules.decide(tool, {}) for tool in ("read_secret", "read_file", "list_files", "list_files_2")]
    assert [(each.action, each.rule) for each in decided] == [
        ("deny", "secrets"),
        ("allow", "rules[1]"),
        ("allow", "rules[1]"),
        ("deny", "default"),
    ]
    assert decided[0].reason == "Private."


def test_only_a_deny_rule_matches_a_tools_name_in_another_case():
    assert matches("deny", {"tool": "delete_*"}, " Delete_File")
    assert not matches("allow", {"tool": "read_*"}, "Read_file")


@pytest.mark.parametrize(
    ("patterns", "arguments", "denies", "allows"),
    [
        ({"path": "/etc/*"}, {"path": "/etc/passwd"}, True, True),
        ({"path": "/etc/*"}, {"path": "/home/a"}, False, False),
        ({"path": "/etc/*"}, {}, False, False),
        ({"path": "*/.env"}, {"path": ".env"}, True, False),
        ({"path": "**/.ssh/*"}, {"path": "a/../.ssh/key"}, True, False),
        ({"path": "**/.ssh/*"}, {"path": ".ssh/key"}, True, False),
        ({"path": "*/.env"}, {"path": "my.env"}, False, False),
        ({"path": "*/*"}, {"path": "a.py"}, False, False),
        ({"path": "/etc/*"}, {"path": []}, False, False),
        ({"path": "/etc/*"}, {"path": "/tmp/../etc/passwd"}, True, False),
        ({"path": "/etc/*"}, {"path": "//etc/./passwd"}, True, False),
        ({"path": "/etc/*"}, {"path": "/etc/../home/a"}, True, False),
        ({"path": "/etc/*"}, {"Path": "/etc/passwd"}, True, False),
        ({"path": "/etc/*"}, {"path": "/etc/a", "PATH": "/home/a"}, True, False),
        ({"path": "/etc/*"}, {"path": ["/etc/a", "/home/a"]}, True, False),
        ({"path": "/etc/*"}, {"path": '["/etc/a"]'}, True, False),
        ({"path": ["/etc/*", "/home/*"]}, {"path": ["/etc/a", "/home/a"]}, True, True),
        ({"edits.path": "*.py"}, {"edits": [{"path": "a.py"}, {"path": "b.py"}]}, True, True),
        ({"a.b": "x"}, {"a.b": "x"}, True, True),
        ({"*": "*.pem"}, {"deep": [{"er": "key.pem"}], "other": 1}, True, False),
        ({"a": "x", "b": "y"}, {"a": "x", "b": "z"}, False, False),
        ({"command": "*rm *"}, {"command": "ls\nrm x\n"}, True, True),
        ({"command": {"regex": "git \\w+"}}, {"command": "git log"}, True, True),
        ({"command": {"regex": "git \\w+"}}, {"command": "git log\nreboot"}, True, False),
        ({"command": {"regex": "rm.*-rf"}}, {"command": "rm \\\n-rf"}, True, False),
        ({"force": True}, {"force": True}, True, True),
        ({"force": True}, {"force": "yes"}, True, False),
        ({"force": True}, {"force": False}, False, False),
        ({"port": 22}, {"port": "22"}, True, True),
        ({"port": 22}, {"port": 10**400}, False, False),
    ],
)
def test_deny_matches_any_reading_and_allow_needs_every_one(patterns, arguments, denies, allows):
    found = [matches(action, {"arguments": patterns}, arguments=arguments) for action in ("deny", "allow")]
    assert found == [denies, allows]


@given(st.lists(st.sampled_from(["work", "etc", "..", ".", "", "a"]), max_size=7))
def test_a_path_is_judged_by_where_it_leads(segments):
    path = "/" + "/".join(segments) + "/file"
    leads_to = "/" + posixpath.normpath(path).lstrip("/")
    if matches("allow", {"arguments": {"path": "/work/*"}}, arguments={"path": path}):
        assert leads_to.startswith("/work/")
    if leads_to.startswith("/etc/"):
        assert matches("deny", {"arguments": {"path": "/etc/*"}}, arguments={"path": path})
