"""What the wrapper lets through to a server, and what it records about it."""

import json
from pathlib import Path

import pytest

from spanreel.cli.mcp_recording import Recording
from spanreel.cli.mcp_screen import Screen, load_policy
from tests.servers import run_cli

EXAMPLES = Path(__file__).parents[2] / "examples/mcp"
DENY_DELETE = "default: allow\nrules:\n  - {action: deny, tool: delete, reason: Not here.}\n"


def call(name, id=1, **arguments):
    params = {"name": name, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode()


class Rig:
    def __init__(self, tmp_path, policy=DENY_DELETE):
        (tmp_path / "policy.yml").write_text(policy)
        self._spans = {}
        self.recording = Recording(
            lambda _, spans: self._spans.update({s.id: s for s in spans}), "x", None, None
        )
        self.check = Screen(load_policy(tmp_path / "policy.yml"), self.recording).check

    @property
    def calls(self):
        return [span for span in self._spans.values() if span.name == "tool.call"]

    def answer(self, id, **fields):
        self.recording.answered(json.dumps({"jsonrpc": "2.0", "id": id, **fields}).encode())


HEAD = b'{"jsonrpc":"2.0","id":1,'
AMBIGUOUS = {
    "two names": HEAD + b'"method":"tools/call","params":{"name":"delete","name":"read"}}',
    "two names, one escaped": HEAD + b'"method":"tools/call","params":{"n\\u0061me":"delete","name":"read"}}',
    "two methods": HEAD + b'"method":"tools/call","method":"ping","params":{"name":"delete"}}',
    "two arguments": HEAD + b'"method":"tools/call","params":{"name":"a","arguments":{"p":1,"p":2}}}',
    "key in another case": HEAD + b'"method":"tools/call","params":{"name":"read","Name":"delete"}}',
    "method in another case": HEAD + b'"METHOD":"tools/call","params":{"name":"delete"}}',
    "key that folds": HEAD
    + '"method":"tools/call","params":{"name":"a"},"paramſ":{"name":"delete"}}'.encode(),
    "carriage return": HEAD + b'"method":"ping","params":\r' + call("delete") + b"\r}",
    "two values": call("read") + call("delete"),
    "half a value": call("delete")[:-1],
    "nested batch": b"[[" + call("delete") + b"]]",
    "byte order mark": b"\xef\xbb\xbf" + call("read"),
    "invalid UTF-8": call("del?ete").replace(b"?", b"\xff"),
    "NUL in the name": call("delete\0x"),
    "name in a list": call(["delete"]),
    "arguments as text": HEAD + b'"method":"tools/call","params":{"name":"a","arguments":"{}"}}',
    "params as a list": HEAD + b'"method":"tools/call","params":["delete"]}',
    "too deep": call("delete", a="?").replace(b'"?"', b"[" * 5000 + b"]" * 5000),
}


@pytest.mark.parametrize("line", AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_a_message_that_a_server_could_read_differently_does_not_pass(tmp_path, line):
    passed, answer = Rig(tmp_path).check(line + b"\n")
    assert passed == b"" and b'"code":-32600' in answer and b"not passed on" in answer
    assert Rig(tmp_path, DENY_DELETE + "mode: record").check(line) == (line, b"")


def test_a_denied_call_gets_a_tool_error_unless_it_is_a_notification(tmp_path):
    rig = Rig(tmp_path)
    passed, answer = rig.check(call("delete", id="a").replace(b"tools/call", b"tools\\/call"))
    result = json.loads(answer)["result"]
    assert (passed, json.loads(answer)["id"], result["isError"]) == (b"", "a", True)
    assert result["content"][0]["text"].endswith("Not here.")
    assert rig.check(call("delete", id=None)) == (b"", b"")
    assert [span.status for span in rig.calls] == ["blocked", "blocked"]


def test_a_batch_loses_only_its_denied_calls(tmp_path):
    rig, kept = Rig(tmp_path), [call("read", 1, text="{é}"), b'{ "method" : "ping", "id": 1e3 }']
    whole = b"[ " + b" , ".join(kept) + b" ]\r\n"
    assert rig.check(whole) == (whole, b"")
    passed, answer = rig.check(b"[" + b", ".join([kept[0], call("delete", 2), kept[1]]) + b"]\n")
    assert passed == b"[" + b",".join(kept) + b"]\n"
    assert [each["id"] for each in json.loads(answer)] == [2]


def test_answers_find_their_calls_in_any_order(tmp_path):
    rig = Rig(tmp_path)
    for id in (1, "1", 2, 3, 4):
        rig.check(call("read", id))
    rig.answer(1, method="roots/list")
    rig.answer("1", result={"content": [{"type": "image", "data": "QUJD", "mimeType": "image/png"}]})
    rig.answer(2, error={"code": -32602, "message": "Unknown tool"})
    rig.check(b'{"method":"notifications/cancelled","params":{"requestId":3,"reason":"Too slow"}}')
    rig.recording.answered(
        b'[{"id":3,"result":{}},{"id":1,"result":{"content":[{"type":"text","text":"A"}]}}]'
    )
    rig.recording.end(-9)
    assert [(span.status, span.status_message) for span in rig.calls] == [
        ("ok", ""),
        ("ok", ""),
        ("error", "Unknown tool"),
        ("cancelled", "Too slow"),
        ("error", "The server ended with signal 9 before it answered."),
    ]
    text, image = (span.attributes["gen_ai.tool.call.result"] for span in rig.calls[:2])
    assert text == "A" and json.loads(image)[0]["size"] == 3 and "QUJD" not in image


@pytest.mark.parametrize(
    ("text", "structured", "kept"),
    [("3", {"result": 3}, None), ('{"a": 1}', {"a": 1}, None), ("Found one.", {"a": 1}, '{"a":1}')],
)
def test_structured_content_is_kept_unless_the_text_repeats_it(tmp_path, text, structured, kept):
    rig = Rig(tmp_path)
    rig.check(call("read"))
    rig.answer(1, result={"content": [{"type": "text", "text": text}], "structuredContent": structured})
    assert rig.calls[0].attributes.get("mcp.result.structured_content") == kept


def test_a_fault_in_recording_changes_no_decision(tmp_path, caplog):
    (tmp_path / "policy.yml").write_text(DENY_DELETE)
    screen = Screen(load_policy(tmp_path / "policy.yml"), Recording(None, "x", None, None))
    assert [screen.check(call(name)).for_server for name in ("read", "delete")] == [call("read"), b""]
    assert "failed with TypeError" in caplog.text


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (None, "Can't read"),
        ("", "default"),
        ("default: alow", "default"),
        ("default: allow\nrules: [{action: deny, tols: x}]", "Did you mean 'tool'"),
        ("default: allow\nrules: [{action: deny, tool: {regex: '(?=a)'}}]", "rules[0].tool: not a valid RE2"),
        ("default: allow\nrules: [{action: deny, tool: []}]", "empty list"),
        ("default: allow\nrules: [{action: deny, arguments: {path: }}]", "rules[0].arguments"),
        ("default: allow\nrules: [{action: allow, tool: x, arguments: }]", "rules[0].arguments"),
        ("default: allow\nrules: [{action: deny, tool: “delete_*”}]", "curly quote"),
        ("default: allow\nrules: [{action: deny, tool: 'delete, move'}]", "as a list"),
        ("default: deny\ndefault: allow", "appears twice"),
    ],
)
def test_a_policy_that_cannot_be_read_stops_the_start(tmp_path, policy, message):
    if policy is not None:
        (tmp_path / "policy.yml").write_text(policy)
    result = run_cli("mcp", "wrap", "--policy", tmp_path / "policy.yml", "--", "touch", tmp_path / "started")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and "policy.yml" in result.stderr
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_example_policy_decides_as_it_says_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "p.txt").write_text((EXAMPLES / "policy.yml").read_text(), encoding, newline="\r\n")
    decide = load_policy(tmp_path / "p.txt").decide
    assert decide("read_file", {"path": "/home/a/.ssh/id"}).rule == "no secrets"
    assert decide("write_file", {"path": "/srv/project/a.py", "content": "import '../b'"}).action == "allow"
    assert decide("run_command", {"command": "git status"}).action == "allow"
    assert decide("run_command", {"command": "git status; reboot"}).action == "deny"


def test_the_example_client_config_names_real_commands():
    for entry in json.loads((EXAMPLES / "client.json").read_text())["mcpServers"].values():
        assert run_cli(*entry["args"][:4], "--help").exit_code == 0
