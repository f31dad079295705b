"""Whether words may be stored and sent right now. Anything but a clear yes raises `Halt`."""

import shlex

from spanreel.model.access import ContentPolicy
from spanreel.model.errors import SpanreelError
from spanreel.model.replay import Agent, Stop
from spanreel.storage.agents import AgentRegistry, Registration
from spanreel.storage.policies import Policies, policy_of


class Halt(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.stop = Stop(code, detail)


class Permission:
    """For one agent, as it was when the work began."""

    def __init__(self, agents: AgentRegistry, policies: Policies, agent: Agent) -> None:
        self._agents, self._policies, self._agent = agents, policies, agent

    def target(self) -> Registration:
        """The destination and credential for one send."""
        now = self._agents.get(self._agent.id)
        if now is None:
            raise Halt("target_changed", "The agent was removed. Register it again.")
        if now.agent.contained:
            raise Halt("target_contained", "The agent is contained. `spanreel agents release` lifts that.")
        if not now.agent.outbound_enabled:
            raise Halt(
                "target_disabled", "Sending to the agent is off. `spanreel agents enable` turns it on."
            )
        if (now.agent.url, now.agent.driver_config) != (self._agent.url, self._agent.driver_config):
            raise Halt("target_changed", "The agent's URL or driver_config changed. Start again.")
        return now

    def store(self) -> None:
        require_store(self._policy("content_store_unconfirmed"), self._agent.project_id)

    def export(self) -> None:
        require_export(self._policy("content_export_unconfirmed"), self._agent.project_id)

    def _policy(self, unconfirmed: str) -> ContentPolicy:
        try:
            return policy_of(self._policies, self._agent.project_id)
        except SpanreelError:
            raise Halt(
                unconfirmed, "The content policy can't be read. Check the store, and try again."
            ) from None


def require_store(policy: ContentPolicy, project_id: str) -> None:
    if not policy.store:
        raise Halt("content_store_denied", _denied("storing content", "store", project_id))


def require_export(policy: ContentPolicy, project_id: str) -> None:
    """Storing is part of it, since every send is recorded."""
    require_store(policy, project_id)
    if not policy.export:
        raise Halt("content_export_denied", _denied("sending content to agents", "export", project_id))


def _denied(what: str, decision: str, project_id: str) -> str:
    command = f"spanreel policy set --{decision} --project {shlex.quote(project_id)}"
    return f"The project's policy denies {what}. An admin can allow it with `{command}`."
