"""Each project's content policy."""

from collections.abc import Mapping
from typing import Protocol

from spanreel.model.access import ContentPolicy
from spanreel.storage.control import ControlStore


class Policies(Protocol):
    def all(self) -> Mapping[str, ContentPolicy]:
        """The policies that were set; other projects have the default. Raises `TryAgain` if unreadable."""

    def set(self, project_id: str, policy: ContentPolicy) -> None: ...


def policy_of(policies: Policies, project_id: str) -> ContentPolicy:
    return policies.all().get(project_id) or ContentPolicy()


class LocalPolicies:
    """Every batch and every read asks, so they are kept in memory. Only this process can change them."""

    def __init__(self, control: ControlStore) -> None:
        self._control = control
        rows = control.database.rows("SELECT project_id, store, export, read FROM content_policies")
        self._policies = {row[0]: ContentPolicy(*row[1:]) for row in rows}

    def all(self) -> Mapping[str, ContentPolicy]:
        return self._policies

    def set(self, project_id: str, policy: ContentPolicy) -> None:
        with self._control.lock:
            with self._control.writing() as cursor:
                cursor.execute("DELETE FROM content_policies WHERE project_id = ?", [project_id])
                values = [project_id, policy.store, policy.export, policy.read]
                cursor.execute("INSERT INTO content_policies VALUES (?, ?, ?, ?)", values)
            self._policies = self._policies | {project_id: policy}
