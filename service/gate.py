"""What may be kept of a batch. Every pipeline asks, before any exporter sees it."""

from spanreel.model.batch import Batch
from spanreel.model.withholding import withhold
from spanreel.service.backend import Backend


def admit(backend: Backend, batch: Batch) -> Batch:
    # The store drops late records of erased runs by itself; other exporters must not see them either.
    if backend.has_store and len(backend.collector.exporters) > 1:
        erased = backend.store.erased(batch.run_keys())
        batch = batch.without(erased) if erased else batch
    no_content = {project for project, policy in backend.policies.all().items() if not policy.store}
    stripped = {key for key in batch.run_keys() if key[0] in no_content} if no_content else set()
    if not stripped:
        return batch
    kept = batch.without(stripped)
    named = backend.config.conventions
    identities = named.session_attributes + named.person_attributes
    for record in withhold(batch.without(batch.run_keys() - stripped), identities):
        kept.add(record)
    return kept
