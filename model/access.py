"""Who is calling, and what they may do."""

from typing import Literal

from msgspec import Struct

from spanreel.model.errors import Forbidden

KeyScope = Literal["traces:write", "agents:read", "agents:content:read", "agents:write", "admin"]


class Caller(Struct, frozen=True):
    name: str
    scopes: frozenset[KeyScope]
    projects: frozenset[str] | None = None
    """None covers every project."""

    def has(self, scope: KeyScope) -> bool:
        # Reading content is of no use without reading the runs that hold it.
        implied = scope == "agents:read" and "agents:content:read" in self.scopes
        return implied or scope in self.scopes or "admin" in self.scopes

    def covers(self, project_id: str) -> bool:
        return self.projects is None or project_id in self.projects

    def require(self, scope: KeyScope, project_id: str | None = None) -> None:
        if not self.has(scope):
            raise Forbidden(f"This key lacks the scope {scope}. Use a key that has it.")
        if project_id is not None and not self.covers(project_id):
            allowed = ", ".join(sorted(self.projects or ()))
            raise Forbidden(f"This key covers only these projects: {allowed}. Name one of them.")

    def require_everything(self) -> None:
        """For work that reaches every project."""
        self.require("admin")
        if self.projects is not None:
            raise Forbidden("This reaches every project. Use an admin key that has no `projects`.")


LOCAL = Caller("local", frozenset({"admin"}))
"""A caller on this machine, when the server has no keys."""


class ContentPolicy(Struct, frozen=True, forbid_unknown_fields=True):
    """What may happen to a project's content: what people, models and tools wrote."""

    store: bool = True
    export: bool = False
    """Whether a replay may send it to an agent."""
    read: bool = True
