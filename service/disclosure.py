"""What one caller may see: which projects, and whose content."""

from msgspec.structs import replace

from spanreel.model.access import Caller
from spanreel.model.batch import Batch
from spanreel.model.query import RunFilter
from spanreel.model.run import Run
from spanreel.model.withholding import withhold, withhold_run
from spanreel.service.backend import Backend


class Disclosure:
    def __init__(self, backend: Backend, caller: Caller) -> None:
        self._backend, self._caller = backend, caller
        self.hidden_projects = tuple(id for id, policy in backend.policies.all().items() if not policy.read)

    def withheld(self, project_id: str) -> str | None:
        """Why this project's content is withheld, or None if it may be shown."""
        if not self._caller.has("agents:content:read"):
            return "missing_scope"
        return "policy_denies_read" if project_id in self.hidden_projects else None

    def run(self, run: Run) -> Run:
        return withhold_run(run) if self.withheld(run.project_id) else run

    def records(self, project_id: str, records: Batch) -> Batch:
        return withhold(records) if self.withheld(project_id) else records

    def scoped(self, where: RunFilter) -> RunFilter:
        """The filter, held to what the caller may see, with sessions and people named as they are stored."""
        self._caller.require("agents:read")
        for project_id in where.projects or ():
            self._caller.require("agents:read", project_id)
        projects = where.projects
        if projects is None and self._caller.projects is not None:
            projects = tuple(self._caller.projects)
        stored = self._backend.stored_identities
        persons = tuple(id for person in where.persons for id in stored(person))
        aliases = tuple(
            (project_id, alias)
            for person in persons
            for project_id, ids in self._backend.aliases.ids_by_project(person).items()
            for alias in ids
        )
        return replace(
            where,
            projects=projects,
            hidden_projects=self.hidden_projects if self._caller.has("agents:content:read") else None,
            sessions=tuple(id for key in where.sessions for id in stored(key)),
            persons=persons,
            aliases=aliases,
        )
