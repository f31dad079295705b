"""Gives imported runs ids that no other run has, and keeps the links between them."""

import re
import secrets
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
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


class Remapping:
    def __init__(self, keys: Collection[RunKey], taken: Collection[RunKey]) -> None:
        """`keys` are all the runs of the file."""
        self._keys = keys
        self.new_ids = {key: fresh_id(key[1]) for key in taken}
        self._in_any_project = {run_id: new_id for (_, run_id), new_id in self.new_ids.items()}

    def key_of(self, key: RunKey) -> RunKey:
        return key[0], self.new_ids.get(key, key[1])

    def apply(self, batch: Batch) -> None:
        """Ids within a run stay, since they need be unique only there."""
        if not (new_ids := self.new_ids):
            return
        for declaration in batch.declarations:
            if (declaration.project_id, declaration.run_id) in new_ids:
                declaration.copy_of = declaration.run_id
        for record in batch:
            record.run_id = new_ids.get((record.project_id, record.run_id), record.run_id)
        for span in batch.spans:
            for link in span.links:
                # A link names no project. It means a run of its own project, if the file has one.
                if (key := (span.project_id, link.run_id)) in self._keys:
                    link.run_id = new_ids.get(key, link.run_id)
                else:
                    link.run_id = self._in_any_project.get(link.run_id, link.run_id)
