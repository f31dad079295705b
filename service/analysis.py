"""Work on the whole store: users' SQL, and deriving everything again."""

from collections.abc import Iterator

from spanreel.model.access import Caller
from spanreel.model.query import Table
from spanreel.service.backend import Backend
from spanreel.service.disclosure import Disclosure


def run_sql(backend: Backend, caller: Caller, query: str, project_id: str | None = None) -> Table:
    caller.require("admin", project_id)
    return backend.store.query(
        query,
        projects=caller.projects if project_id is None else [project_id],
        hidden_projects=Disclosure(backend, caller).hidden_projects,
        max_rows=backend.config.limits.sql_max_rows,
        timeout_seconds=backend.config.limits.sql_timeout_seconds,
    )


def reprocess(backend: Backend, caller: Caller) -> Iterator[tuple[int, int]]:
    """Derives facts, tags and cost again with today's rules and prices. Yields runs done, and the total."""
    caller.require_everything()
    return backend.store.rederive(backend.collector.store_pipeline().rederive)
