"""Makes the views that users' SQL reads, in DuckDB."""

from collections.abc import Collection

from spanreel.storage.duckdb.database import LIVE, Cursor, literal
from spanreel.storage.duckdb.dialect import DuckDBStatement
from spanreel.storage.views import Views


class _InView(DuckDBStatement):
    """CREATE VIEW takes no parameters, and runs outside the file's catalog."""

    runs, records, origins = f"{LIVE}.runs", f"{LIVE}.records", f"{LIVE}.origins"

    def bind(self, value: str | int | float) -> str:
        return f"({literal(value)})" if isinstance(value, str) else repr(value)


def create_views(cursor: Cursor, projects: Collection[str] | None, hidden_projects: Collection[str]) -> None:
    """Temporary views, which only this cursor sees."""
    views = Views(_InView(), projects, hidden_projects).by_name()
    cursor.execute(";".join(f"CREATE TEMP VIEW {name} AS {text}" for name, text in views.items()))
