"""Which ids belong to one person. Each alias points straight at the person's main id."""

from spanreel.storage.control import ControlStore

_MAIN_ID = (
    "SELECT coalesce(min(person_id), $id) FROM person_aliases WHERE project_id = $project AND alias = $id"
)


class Aliases:
    def __init__(self, control: ControlStore) -> None:
        self._control = control

    def add(self, project_id: str, person_id: str, alias: str) -> None:
        """If the alias has aliases of its own, they all become the person's."""
        with self._control.writing() as cursor:
            [(main,)] = cursor.execute(_MAIN_ID, {"project": project_id, "id": person_id}).fetchall()
            [(other,)] = cursor.execute(_MAIN_ID, {"project": project_id, "id": alias}).fetchall()
            if main != other:
                cursor.execute(
                    "UPDATE person_aliases SET person_id = ? WHERE project_id = ? AND person_id = ?",
                    [main, project_id, other],
                )
                cursor.execute("INSERT INTO person_aliases VALUES (?, ?, ?)", [project_id, other, main])

    def main_id(self, project_id: str, person_id: str) -> str:
        [(main,)] = self._control.database.rows(_MAIN_ID, {"project": project_id, "id": person_id})
        return str(main)

    def ids_by_project(self, person_id: str) -> dict[str, list[str]]:
        """All the person's ids, the main one first, in each project where they have more than one."""
        rows = self._control.database.rows(
            """SELECT project_id, list_prepend(person_id, list(alias ORDER BY alias)) FROM person_aliases
            GROUP BY project_id, person_id HAVING person_id = $id OR bool_or(alias = $id)""",
            {"id": person_id},
        )
        return dict(rows)

    def remove(self, project_id: str, person_id: str) -> int:
        """Forgets all the person's aliases, and returns how many there were."""
        with self._control.writing() as cursor:
            [(count,)] = cursor.execute(
                f"DELETE FROM person_aliases WHERE project_id = $project AND person_id = ({_MAIN_ID})",
                {"project": project_id, "id": person_id},
            ).fetchall()
        return int(count)
