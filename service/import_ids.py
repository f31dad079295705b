"""Gives imported runs ids that no other run has, and keeps the links between them."""

import re
import secrets
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

from spanreel.model.batch import Batch, RunKey
from spanreel.storage.store import Store

_LOOKUP_IDS = 10_000

_lock = threading.Lock()
_claims: WeakKeyDictionary[Store, set[RunKey]] = WeakKeyDictionary()
"""The runs that imports in progress are about to write."""


def fresh_id(like: str) -> str:
    """An OTLP trace id stays one."""
    return secrets.token_hex(16) if re.fullmatch("[0-9a-f]{32}", like) else f"trc_{secrets.token_hex(12)}"


@contextmanager
def claimed(store: Store, keys: Collection[RunKey]) -> Iterator[set[RunKey]]:
    """Yields the keys that are taken. Until the block ends, the others count as taken for other imports."""
    ids = list({run_id for _, run_id in keys})
    with _lock:
        claims = _claims.setdefault(store, set())
        # An import gives up its claims only after its runs are stored, so claims are read first.
        taken = claims.intersection(keys)
        mine = set(keys) - taken
        claims |= mine
    try:
        for start in range(0, len(ids), _LOOKUP_IDS):
            taken |= mine.intersection(store.locate(ids[start : start + _LOOKUP_IDS]))
        yield taken
    finally:
        with _lock:
            claims -= mine


class Renaming(NamedTuple):
    """The new ids that one batch needs."""

    runs: dict[RunKey, str]
    links: dict[RunKey, str]
    """By the project of the span, and the run that its link names."""

    def apply(self, batch: Batch) -> None:
        """Ids within a run stay, since they need be unique only there."""
        runs, links = self
        for declaration in batch.declarations:
            if (declaration.project_id, declaration.run_id) in runs:
                declaration.copy_of = declaration.run_id
        for record in batch if runs else ():
            record.run_id = runs.get((record.project_id, record.run_id), record.run_id)
        for span in batch.spans if links else ():
            for link in span.links:
                link.run_id = links.get((span.project_id, link.run_id), link.run_id)


class Remapping:
    def __init__(self, keys: Collection[RunKey], taken: Collection[RunKey]) -> None:
        """`keys` are all the runs of the file."""
        self._keys = keys
        self.new_ids = {key: fresh_id(key[1]) for key in taken}
        self._in_any_project = {run_id: new_id for (_, run_id), new_id in self.new_ids.items()}

    def key_of(self, key: RunKey) -> RunKey:
        return key[0], self.new_ids.get(key, key[1])

    def renaming(self, keys: Iterable[RunKey], links: Iterable[RunKey]) -> Renaming:
        return Renaming(
            {key: self.new_ids[key] for key in keys if key in self.new_ids},
            {link: new_id for link in links if (new_id := self._target(link))},
        )

    def _target(self, link: RunKey) -> str | None:
        """A link names no project. It means a run of its own project, if the file has one."""
        return self.new_ids.get(link) if link in self._keys else self._in_any_project.get(link[1])
