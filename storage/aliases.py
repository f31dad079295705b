"""Which ids belong to one person. Each alias points straight at the person's main id."""

from spanreel.storage.control import ControlStore


class Aliases:
    """Lists of sessions ask for every turn, so they are kept in memory. Only this process can change them."""

    def __init__(self, control: ControlStore) -> None:
        self._control = control
        self._main_ids: dict[str, dict[str, str]] = {}
        """By project, then alias."""
        for project_id, alias, main in control.database.rows("SELECT * FROM person_aliases"):
            self._main_ids.setdefault(project_id, {})[alias] = main

    def main_id(self, project_id: str, person_id: str) -> str:
        return self._main_ids.get(project_id, {}).get(person_id, person_id)

    def ids_by_project(self, person_id: str) -> dict[str, list[str]]:
        """All the person's ids, the main one first, in each project where they have more than one."""
        found = {}
        for project_id in self._main_ids:
            main = self.main_id(project_id, person_id)
            if aliases := self._aliases_of(project_id, main):
                found[project_id] = [main, *aliases]
        return found

    def add(self, project_id: str, person_id: str, alias: str) -> None:
        """If the alias has aliases of its own, they all become the person's."""
        with self._control.lock:
            main, other = self.main_id(project_id, person_id), self.main_id(project_id, alias)
            if main != other:
                self._replace(
                    project_id, other, dict.fromkeys([other, *self._aliases_of(project_id, other)], main)
                )

    def remove(self, project_id: str, person_id: str) -> int:
        """Forgets all the person's aliases, and returns how many there were."""
        with self._control.lock:
            main = self.main_id(project_id, person_id)
            if aliases := self._aliases_of(project_id, main):
                self._replace(project_id, main, {})
        return len(aliases)

    def _aliases_of(self, project_id: str, main: str) -> list[str]:
        return sorted(alias for alias, of in self._main_ids.get(project_id, {}).items() if of == main)

    def _replace(self, project_id: str, old_main: str, main_ids: dict[str, str]) -> None:
        with self._control.writing() as cursor:
            cursor.execute(
                "DELETE FROM person_aliases WHERE project_id = ? AND person_id = ?", [project_id, old_main]
            )
            for alias, main in main_ids.items():
                cursor.execute("INSERT INTO person_aliases VALUES (?, ?, ?)", [project_id, alias, main])
        kept = {alias: of for alias, of in self._main_ids.get(project_id, {}).items() if of != old_main}
        self._main_ids = self._main_ids | {project_id: kept | main_ids}
