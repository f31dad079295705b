"""What a caller does with registered agents."""

import re
import secrets
import socket
import time
from importlib.metadata import entry_points
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from spanreel.collector.access import is_loopback
from spanreel.model.access import Caller
from spanreel.model.errors import BadInput, ConfigError
from spanreel.model.query import Position
from spanreel.model.replay import Agent, Attempt
from spanreel.model.values import Value
from spanreel.replay import destination
from spanreel.replay.driver import SendFailed
from spanreel.replay.sending import driver_of
from spanreel.service.backend import Backend
from spanreel.service.replay_disclosure import withheld
from spanreel.storage.agents import Registration, no_such_agent

MAX_MESSAGE_CHARACTERS = 1_000_000

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Url = Annotated[str, Meta(max_length=2048)]
Credential = Annotated[str, Meta(max_length=16_384)]


class NewAgent(Struct, forbid_unknown_fields=True):
    project_id: Name
    name: Name
    url: Url
    driver: Name = "a2a"
    driver_config: dict[str, Value] | None = None
    credential: Credential | None = None
    outbound_enabled: bool = False
    allow_plain_http: bool = False


class AgentChange(Struct, forbid_unknown_fields=True):
    """What is left out stays, except that a new `url` drops the credential and `allow_plain_http`."""

    name: Name | UnsetType = UNSET
    url: Url | UnsetType = UNSET
    driver_config: dict[str, Value] | UnsetType = UNSET
    credential: Credential | UnsetType | None = UNSET
    outbound_enabled: bool | UnsetType = UNSET
    contained: bool | UnsetType = UNSET
    allow_plain_http: bool | UnsetType = UNSET


def driver_names() -> list[str]:
    return sorted(entry_points(group="spanreel.drivers").names)


def visible_agent(backend: Backend, caller: Caller, agent_id: str, project_id: str | None = None) -> Agent:
    """Another project's agent is as unknown as one that does not exist."""
    found = backend.replays.agents.get(agent_id)
    if (
        not found
        or not caller.covers(found.agent.project_id)
        or project_id not in (None, found.agent.project_id)
    ):
        raise no_such_agent()
    return found.agent


class Agents:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._backend, self._caller, self._engine = backend, caller, backend.replays

    def find(self, project_id: str | None = None) -> list[Agent]:
        self._caller.require("agents:read", project_id)
        return [
            self._disclosed(agent)
            for agent in self._engine.agents.all()
            if self._caller.covers(agent.project_id) and project_id in (None, agent.project_id)
        ]

    def get(self, agent_id: str) -> Agent:
        self._caller.require("agents:read")
        return self._disclosed(visible_agent(self._backend, self._caller, agent_id))

    def register(self, new: NewAgent) -> Agent:
        self._caller.require("agents:write", new.project_id)
        fields = asdict(replace(new, driver_config=new.driver_config or {}, url=new.url.strip()))
        credential = _credential(fields.pop("credential"))
        agent = Agent(id=f"agt_{secrets.token_hex(12)}", created_ns=time.time_ns(), **fields)
        return self._disclosed(self._engine.agents.put(self._checked(Registration(agent, credential))))

    def change(self, agent_id: str, change: AgentChange) -> Agent:
        self._writable(agent_id)
        given = {name: value for name, value in asdict(change).items() if value is not UNSET}

        def changed(now: Registration) -> Registration:
            fields = dict(given, url=given.get("url", now.agent.url).strip())
            if fields["url"] != now.agent.url:
                fields = {"credential": None, "allow_plain_http": False} | fields
            credential = _credential(fields.pop("credential", now.credential))
            registration = Registration(replace(now.agent, **fields), credential)
            # Containing an agent must work even if its driver has been uninstalled.
            return (
                registration
                if given.keys() <= {"contained", "outbound_enabled"}
                else self._checked(registration)
            )

        return self._disclosed(self._engine.agents.change(agent_id, changed))

    def remove(self, agent_id: str) -> None:
        """Its replays and attempts stay."""
        self._engine.agents.remove(self._writable(agent_id).id)

    def drive(self, agent_id: str, project_id: str, message: str) -> Attempt:
        agent = self._writable(agent_id, project_id)
        if not message.strip() or len(message) > MAX_MESSAGE_CHARACTERS:
            raise BadInput(f"The message must hold text, of at most {MAX_MESSAGE_CHARACTERS:,} characters.")
        attempt = self._engine.drive(agent, message)
        why = withheld(self._backend, self._caller, project_id)
        return attempt.without_content(why) if why else attempt

    def attempts(
        self, agent_id: str, limit: int = 100, after: Position | None = None
    ) -> tuple[list[Attempt], Position | None]:
        """One page, newest first, and where the next starts."""
        agent = self.get(agent_id)
        found = self._engine.attempts.find(agent.id, limit + 1, after)
        why = withheld(self._backend, self._caller, agent.project_id)
        shown = [attempt.without_content(why) if why else attempt for attempt in found[:limit]]
        return shown, Position(shown[-1].started_ns, shown[-1].id, "") if len(found) > limit else None

    def _writable(self, agent_id: str, project_id: str | None = None) -> Agent:
        self._caller.require("agents:write", project_id)
        return visible_agent(self._backend, self._caller, agent_id, project_id)

    def _disclosed(self, agent: Agent) -> Agent:
        hidden = withheld(self._backend, self._caller, agent.project_id)
        return replace(agent, driver_config={}, content_withheld=hidden) if hidden else agent

    def _checked(self, registration: Registration) -> Registration:
        agent, credential = registration
        for field in ("name", "url", "driver_config"):
            if self._engine.redactor.value(getattr(agent, field)) != getattr(agent, field):
                raise BadInput(
                    f"`{field}` holds what redaction masks. Remove it; a secret goes in `credential`."
                )
        try:
            driver_of(agent)
            _check_url(agent, credential)
        except (ConfigError, SendFailed) as error:
            raise BadInput(f"Can't use this agent: {error}") from None
        return registration


def _credential(given: str | None) -> str | None:
    credential = (given or "").strip()
    if not re.fullmatch(r"[ -~]*", credential):
        raise BadInput("The credential must be one line of ASCII text, since it travels in a header.")
    return credential or None


def _check_url(agent: Agent, credential: str | None) -> None:
    """What can be told without the network. Each send checks the resolved addresses again."""
    url = destination.parse_url(agent.url)
    plain = credential is not None and url.scheme == "http" and not agent.allow_plain_http
    try:
        literal = socket.getaddrinfo(url.raw_host, None, flags=socket.AI_NUMERICHOST)
    except OSError:
        if plain and not is_loopback(url.host):
            raise destination.plain_credential_refused() from None
    else:
        destination.check_addresses([str(entry[4][0]) for entry in literal], plain_credential=plain)
