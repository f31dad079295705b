"""The `attributes` processor: sets, copies, extracts, converts, hashes and deletes attributes."""

import math
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from spanreel.collector.processors.hash_key import HashKey, keyed_replica, load_hash_key
from spanreel.collector.processors.matching import Selection, as_text, searcher, selector
from spanreel.model.batch import Annotation, Batch, Declaration, LooseEvent, Pin, Record, Span
from spanreel.model.component import Context, Processor
from spanreel.model.conventions.plan import PERSON_KEYS
from spanreel.model.errors import ConfigError
from spanreel.model.redactor import keyed_hash
from spanreel.model.secret_scan import compile_pattern
from spanreel.model.settings import Settings
from spanreel.model.values import Attributes, Value

Step = Callable[[Attributes], None]

_SOURCES = [{"key", "value"}, {"key", "from_attribute"}]
_TARGETS = [{"key"}, {"pattern"}, {"key", "pattern"}]
_SETTINGS_OF = {
    "insert": _SOURCES,
    "update": _SOURCES,
    "upsert": _SOURCES,
    "delete": _TARGETS,
    "hash": _TARGETS,
    "extract": [{"key", "pattern"}],
    "convert": [{"key", "converted_type"}],
}
_HIDING = ("delete", "hash")
"""These protect a value, so they also reach a record's events, links, resource and scope."""
_DECLARED_IDS = ("session_key", "person_id")


class Action(Settings, frozen=True):
    action: Literal["insert", "update", "upsert", "delete", "hash", "extract", "convert"]
    key: str | None = None
    pattern: str | None = None
    value: str | bool | int | float | list[str | bool | int | float] | None = None
    from_attribute: str | None = None
    converted_type: Literal["int", "double", "string"] | None = None


class AttributesProcessor(Processor):
    class Config(Selection, frozen=True):
        actions: tuple[Action, ...] = ()
        hash_key: HashKey | None = None
        """By default the data folder's, which `redaction` uses too."""

    stateless = True

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__(config, context)
        if not config.actions:
            raise ConfigError("actions: none given. Add one, such as {key: user.email, action: delete}.")
        self._key = b""
        self._applies_to = selector(config)
        self._steps = [self._step(action, f"actions[{index}]") for index, action in enumerate(config.actions)]
        self._hiding = [
            step for step, each in zip(self._steps, config.actions, strict=True) if each.action in _HIDING
        ]
        people = (*PERSON_KEYS, "person_id", *context.conventions.person_attributes)
        self._hashes_people = any(
            action.key in people or (action.pattern and any(map(searcher(action.pattern, "actions"), people)))
            for action in config.actions
            if action.action == "hash"
        )

    def start(self) -> None:
        if any(action.action == "hash" for action in self.config.actions):
            self._key = load_hash_key(self.config.hash_key, self.context.data_dir)

    def process(self, batch: Batch) -> Batch:
        shared: dict[int, tuple[Any, Any]] = {}
        for record in filter(self._applies_to, batch):
            if not isinstance(record, Annotation | Pin):
                owner = record.event if isinstance(record, LooseEvent) else record
                owner.attributes = _after(self._steps, owner.attributes)
                if self._hiding:
                    self._hide_within(record, shared)
        return batch

    def replica(self) -> Callable[[Context], Processor]:
        return keyed_replica(self, self._key)

    def stored_identity(self, identity: str) -> str:
        return keyed_hash(self._key, identity) if self._hashes_people else identity

    def _hide_within(self, record: Record, shared: dict[int, tuple[Any, Any]]) -> None:
        if isinstance(record, Span):
            inner: list[Any] = [*record.events, *record.links]
            for part in inner:
                part.attributes = _after(self._hiding, part.attributes)
        if isinstance(record, Span | LooseEvent):
            for name in ("resource", "scope"):
                part = getattr(record, name)
                if id(part) not in shared:  # The original is kept too, so that its address is not reused.
                    shared[id(part)] = part, replace(part, attributes=_after(self._hiding, part.attributes))
                setattr(record, name, shared[id(part)][1])
        if isinstance(record, Declaration):
            ids = _after(self._hiding, {name: getattr(record, name) for name in _DECLARED_IDS})
            record.session_key, record.person_id = map(ids.get, _DECLARED_IDS)

    def _step(self, action: Action, where: str) -> Step:
        given = {name for name in action.__struct_fields__[1:] if getattr(action, name) is not None}
        if given not in _SETTINGS_OF[action.action]:
            choices = ", or ".join(" and ".join(sorted(names)) for names in _SETTINGS_OF[action.action])
            raise ConfigError(f"{where}: {action.action} takes {choices}, and nothing else.")
        if action.action in _HIDING:
            return self._hide(action, where)
        if action.action == "extract":
            return _extract(action, where)
        return _convert(action) if action.action == "convert" else _set(action, where)

    def _hide(self, action: Action, where: str) -> Step:
        matches = searcher(action.pattern, f"{where}.pattern") if action.pattern else None

        def step(attributes: Attributes) -> None:
            keys = set(filter(matches, attributes)) if matches else set()
            if action.key in attributes:
                keys.add(action.key)
            for key in keys:
                if action.action == "delete":
                    del attributes[key]
                elif attributes[key] not in (None, ""):  # A hash of nothing would make one person of many.
                    attributes[key] = keyed_hash(self._key, as_text(attributes[key]))

        return step


def _after(steps: list[Step], attributes: Attributes) -> Attributes:
    attributes = dict(attributes)
    for step in steps:
        step(attributes)
    return attributes


def _set(action: Action, where: str) -> Step:
    key, source = action.key or "", action.from_attribute
    items = action.value if isinstance(action.value, list) else [action.value]
    if any(isinstance(item, float) and not math.isfinite(item) for item in items):
        raise ConfigError(f"{where}.value: not a finite number. Put it in quotes to set it as text.")

    def step(attributes: Attributes) -> None:
        blocked_by = "insert" if key in attributes else "update"
        if action.action != blocked_by and (source is None or source in attributes):
            attributes[key] = action.value if source is None else attributes[source]

    return step


def _extract(action: Action, where: str) -> Step:
    key, pattern = action.key or "", compile_pattern(action.pattern or "", f"{where}.pattern")
    groups = {name.decode(): index for name, index in pattern.groupindex.items()}
    if not groups:
        raise ConfigError(
            f"{where}.pattern: it has no named group. Write (?P<attribute>...) for each one to set."
        )

    def step(attributes: Attributes) -> None:
        text = attributes.get(key)
        if isinstance(text, str) and (match := pattern.search(text.encode())):
            for name, index in groups.items():
                if match[index] is not None:
                    attributes[name] = match[index].decode(errors="replace")

    return step


def _convert(action: Action) -> Step:
    key = action.key or ""

    def step(attributes: Attributes) -> None:
        if key in attributes:
            value = attributes[key]
            attributes[key] = as_text(value) if action.converted_type == "string" else _number(value, action)

    return step


def _number(value: Value, action: Action) -> Value:
    """A value that is no such number stays as it is."""
    kind = int if action.converted_type == "int" else float
    try:
        number = msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return value
    return number if (abs(number) < 2**63 if kind is int else math.isfinite(number)) else value
