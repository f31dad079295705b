"""The `redaction` processor: masks secrets, hashes the ids that hold one, and drops hidden reasoning."""

from collections.abc import Callable

import msgspec

from spanreel.collector.processors.hash_key import HashKey, keyed_replica, load_hash_key
from spanreel.model.batch import Batch, Declaration, LooseEvent, Record, Span
from spanreel.model.component import Context, Processor
from spanreel.model.conventions.plan import PERSON_KEYS, SESSION_KEYS
from spanreel.model.conventions.reader import FactReader
from spanreel.model.conventions.reasoning import REASONING_HINT, drop_reasoning
from spanreel.model.redactor import Redactor
from spanreel.model.secret_scan import compile_pattern
from spanreel.model.settings import Settings


class RedactionProcessor(Processor):
    class Config(Settings, frozen=True):
        email: bool = False
        phone: bool = False
        patterns: dict[str, str] = msgspec.field(default_factory=dict)
        """RE2 patterns by rule name."""
        allow: tuple[str, ...] = ()
        """RE2 patterns for what must never be masked."""
        disable: tuple[str, ...] = ()
        """Names of built-in rules."""
        keep_reasoning: bool = False
        hash_key: HashKey | None = None
        """By default a random one in the data folder. Collectors that share a store need the same."""

    stateless = True

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        conventions = context.conventions
        self._reasoning = compile_pattern(REASONING_HINT, "keep_reasoning")
        self._reader = FactReader(conventions)
        self.redactor = Redactor(
            email=config.email,
            phone=config.phone,
            patterns=config.patterns,
            allow=config.allow,
            disable=config.disable,
            identity_names=(
                *SESSION_KEYS,
                *PERSON_KEYS,
                *conventions.session_attributes,
                *conventions.person_attributes,
            ),
            hint=None if config.keep_reasoning else REASONING_HINT,
        )

    def start(self) -> None:
        self.redactor.hash_key = load_hash_key(self.config.hash_key, self.context.data_dir)

    def process(self, batch: Batch) -> Batch:
        for rule, count in self.redactor.batch(batch, self._inspect).items():
            self.context.meter.count("redactions", count, rule=rule)
        return batch

    def replica(self) -> Callable[[Context], Processor]:
        return keyed_replica(self, self.redactor.hash_key)

    def stored_identity(self, identity: str) -> str:
        return self.redactor.identity(identity)

    def _may_reason(self, record: Span | LooseEvent) -> bool:
        """Most records that come this far hold a secret instead, and RE2 tells so sooner."""
        return not self.config.keep_reasoning and bool(self._reasoning.search(msgspec.json.encode(record)))

    def _inspect(self, record: Record) -> list[str]:
        if not isinstance(record, Span | LooseEvent | Declaration):
            return []
        if not isinstance(record, Declaration) and self._may_reason(record):
            drop_reasoning(record)
        # An id that is written as JSON comes with and without its quotes. The hash goes inside them.
        return [name for name in self._reader.identities(record) if not name[0] == name[-1] == '"']
