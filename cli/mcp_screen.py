"""Applies the policy to each line that an MCP client sends. What can't be judged does not pass."""

from pathlib import Path
from typing import NamedTuple

from spanreel.cli.mcp_recording import Recording
from spanreel.collector.yaml_file import load_yaml
from spanreel.model.errors import BadInput, ConfigError
from spanreel.model.tool_policy import Decision, PolicyFile, ToolPolicy
from spanreel.proto import mcp_messages as mcp
from spanreel.proto.model_api import as_object

_NO_POLICY = Decision("allow", "no policy")


class Screened(NamedTuple):
    for_server: bytes
    for_client: bytes = b""


def load_policy(path: Path) -> ToolPolicy:
    written = load_yaml(path, PolicyFile)
    try:
        return ToolPolicy(written)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


class Screen:
    def __init__(self, policy: ToolPolicy | None, recording: Recording) -> None:
        self._policy, self._recording = policy, recording
        self._enforces = policy is not None and policy.enforces

    def check(self, line: bytes) -> Screened:
        messages = mcp.read_line(line)
        doubt = self._doubt(line, messages)
        denied: dict[int, Decision] = {}
        for position, message in enumerate(messages):
            self._recording.sent(message)
            if call := message.tool_call:
                decision = doubt or self._decide(call)
                self._recording.called(message.id, call, decision, enforced=self._enforces)
                if decision.action == "deny":
                    denied[position] = decision
        if not self._enforces or not (doubt or denied):
            return Screened(line)
        if doubt:
            ids: list[mcp.RequestId] = [
                message.id for message in messages if message.id is not None and not message.is_response
            ]
            answers = [mcp.invalid_request(each, _explained(doubt)) for each in ids or [None]]
            return Screened(b"", mcp.answer_line(answers, line))
        answers = [
            mcp.tool_error(messages[position], _explained(decision))
            for position, decision in denied.items()
            if messages[position].id is not None
        ]
        rest = mcp.without_members(line, denied) if len(denied) < len(messages) else b""
        return Screened(rest, mcp.answer_line(answers, line))

    def _doubt(self, line: bytes, messages: list[mcp.Message]) -> Decision | None:
        try:
            if self._policy:
                mcp.check_unambiguous(line, messages)
        except BadInput as error:
            return Decision("deny", "ambiguous message", f"The message was not passed on, because {error}.")
        return None

    def _decide(self, call: mcp.ToolCall) -> Decision:
        return self._policy.decide(call.name, as_object(call.arguments)) if self._policy else _NO_POLICY


def _explained(decision: Decision) -> str:
    return f"Blocked by Spanreel's tool policy ({decision.rule}): {decision.reason}"
