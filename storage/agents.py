"""The registered agents. Every turn of a replay asks about its own, so they are kept in memory."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from spanreel.model.errors import NotFound
from spanreel.model.replay import Agent
from spanreel.storage.control import ControlStore
from spanreel.storage.credentials import Credentials


class Registration(NamedTuple):
    """An agent and its credential, as they were at one moment."""

    agent: Agent
    credential: str | None

    def __repr__(self) -> str:
        return f"Registration({self.agent.id})"


def no_such_agent() -> NotFound:
    return NotFound("There is no agent with that id in this project. `spanreel agents list` shows them.")


class AgentRegistry:
    def __init__(self, control: ControlStore, folder: Path) -> None:
        self._control = control
        self._credentials = Credentials(folder)
        self._known: dict[str, Registration] = {}
        for (document,) in control.database.rows("SELECT document FROM agents"):
            self._remember(msgspec.json.decode(document, type=Agent))

    def all(self) -> list[Agent]:
        return sorted((each.agent for each in self._known.values()), key=lambda agent: agent.created_ns)

    def get(self, agent_id: str) -> Registration | None:
        return self._known.get(agent_id)

    def put(self, registration: Registration) -> Agent:
        agent, credential = registration
        with self._control.lock:
            with self._control.writing() as cursor:
                cursor.execute("DELETE FROM agents WHERE id = ?", [agent.id])
                cursor.execute("INSERT INTO agents VALUES (?, ?)", [agent.id, msgspec.json.encode(agent)])
                self._credentials.set(agent.id, agent.url, credential)
            return self._remember(agent)

    def change(self, agent_id: str, changed: Callable[[Registration], Registration]) -> Agent:
        """Atomic, so that no other change can undo a containment."""
        with self._control.lock:
            if agent_id not in self._known:
                raise no_such_agent()
            return self.put(changed(self._known[agent_id]))

    def remove(self, agent_id: str) -> None:
        with self._control.lock:
            with self._control.writing() as cursor:
                cursor.execute("DELETE FROM agents WHERE id = ?", [agent_id])
                self._credentials.set(agent_id, "", None)
            self._known = {id: each for id, each in self._known.items() if id != agent_id}

    def _remember(self, agent: Agent) -> Agent:
        credential = self._credentials.get(agent.id, agent.url)
        agent = replace(agent, has_credential=credential is not None)
        self._known = self._known | {agent.id: Registration(agent, credential)}
        return agent
