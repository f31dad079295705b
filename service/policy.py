"""A project's content policy, and which ids belong to one person."""

from spanreel.model.access import Caller, ContentPolicy
from spanreel.service.backend import Backend
from spanreel.storage.policies import policy_of


def content_policy(backend: Backend, caller: Caller, project_id: str) -> ContentPolicy:
    caller.require("agents:read", project_id)
    return policy_of(backend.policies, project_id)


def set_content_policy(backend: Backend, caller: Caller, project_id: str, policy: ContentPolicy) -> None:
    caller.require("admin", project_id)
    # A project id that matches a redaction rule is stored as a hash, and the policy must hold there too.
    for stored_id in backend.stored_identities(project_id):
        backend.policies.set(stored_id, policy)


def add_alias(backend: Backend, caller: Caller, project_id: str, person_id: str, alias: str) -> list[str]:
    """Returns all the person's ids as they are stored, the main one first."""
    caller.require("admin", project_id)
    person_id, alias = backend.stored_identities(person_id)[0], backend.stored_identities(alias)[0]
    backend.aliases.add(project_id, person_id, alias)
    return backend.aliases.ids_by_project(person_id).get(project_id, [person_id])
