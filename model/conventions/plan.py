"""Works out, once for each set of attribute names, which conventions apply and where to look."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from spanreel.model.conventions.convention import Convention, Keys, Source
from spanreel.model.conventions.dialects import (
    ANTHROPIC_SDK,
    LITELLM,
    OPENLIT_ANTHROPIC,
    PYDANTIC_AI,
    STRANDS,
)
from spanreel.model.conventions.genai import GENAI
from spanreel.model.conventions.google_adk import GOOGLE_ADK
from spanreel.model.conventions.langfuse import LANGFUSE
from spanreel.model.conventions.mlflow import MLFLOW
from spanreel.model.conventions.native import NATIVE, TURN
from spanreel.model.conventions.openinference import LLAMA_INDEX, OPENINFERENCE
from spanreel.model.conventions.openllmetry import OPENLLMETRY
from spanreel.model.conventions.vercel import VERCEL
from spanreel.model.facts import Facts, Role
from spanreel.model.values import Attributes

CONVENTIONS: tuple[Convention, ...] = (
    TURN,
    GENAI,
    OPENINFERENCE,
    LLAMA_INDEX,
    OPENLLMETRY,
    VERCEL,
    LANGFUSE,
    MLFLOW,
    GOOGLE_ADK,
    PYDANTIC_AI,
    STRANDS,
    OPENLIT_ANTHROPIC,
    ANTHROPIC_SDK,
    LITELLM,
    NATIVE,
)
"""Where two say the same thing, the first wins."""

SESSION_KEYS: Keys = tuple(key for convention in CONVENTIONS for key in convention.session)
PERSON_KEYS: Keys = tuple(key for convention in CONVENTIONS for key in convention.person)

_NAMES = ("provider", "model", "request_model", "response_id", "tool_name", "agent_name", "task_id")
_COUNTS = ("input", "output", "cache_read", "cache_write", "reasoning", "total")
_CACHED_KEY_CHARACTERS = 16_384
"""Plans for larger sets of names are not kept, which bounds the cache's memory."""


def _entries(field: str) -> list[tuple[str, str, Any]]:
    """Every convention's entries for one field, best first, as scope, attribute and entry."""
    entries = []
    for convention in CONVENTIONS:
        declared = getattr(convention, field)
        for entry in declared.items() if isinstance(declared, Mapping) else declared:
            key = entry if isinstance(entry, str) else entry[0]
            indexed = isinstance(entry, Source) and entry.encoding == "indexed"
            entries.append((convention.scope, f"{key}.N" if indexed else key, entry))
    return entries


_ENTRIES = {
    field: _entries(field)
    for field in Convention.__dataclass_fields__
    if field not in ("scope", "not_calls", "input_excludes_cache")
}
_INDEXED = tuple(
    key[:-1] for field in ("inputs", "outputs") for _, key, _ in _ENTRIES[field] if key[-2:] == ".N"
)
_KNOWN = frozenset(key for entries in _ENTRIES.values() for _, key, _ in entries)


class Plan:
    """The entries of every convention that a record's attributes can answer."""

    def __init__(self, scope: str, keys: frozenset[str]) -> None:
        def present(field: str) -> Any:
            return tuple(
                entry for only, key, entry in _ENTRIES[field] if key in keys and scope.startswith(only)
            )

        self.kinds: tuple[tuple[str, Mapping[str, Role]], ...] = present("kinds")
        self.names = tuple((name, key) for name in _NAMES for key in reversed(present(name)))
        """Worst first, so that setting each in turn leaves the best."""
        self.session = tuple((key, SESSION_KEYS.index(key)) for key in present("session"))
        self.person = tuple((key, PERSON_KEYS.index(key)) for key in present("person"))
        self.metadata: Keys = present("metadata")
        self.turn_number: Keys = present("turn_number")
        self.counts = tuple(
            (place, key) for place, name in enumerate(_COUNTS) for key in reversed(present(f"{name}_tokens"))
        )
        in_scope = [convention for convention in CONVENTIONS if scope.startswith(convention.scope)]
        self.input_excludes_cache = any(convention.input_excludes_cache for convention in in_scope)
        self.not_calls = tuple(ending for convention in in_scope for ending in convention.not_calls)
        self.inputs: tuple[Source, ...] = present("inputs")
        self.outputs: tuple[Source, ...] = present("outputs")
        self.instructions: tuple[Source, ...] = present("instructions")
        self.trim_marks: Keys = present("trim_marks")
        self.tool_arguments: tuple[Source, ...] = present("tool_arguments")
        self.tool_result: tuple[Source, ...] = present("tool_result")
        self.refine: tuple[Callable[[Facts, Attributes], None], ...] = tuple(
            function for _, function in present("refine")
        )


_plan_for_known = lru_cache(maxsize=1024)(Plan)
_plans: dict[tuple[str, ...], Plan] = {}


def plan_for(scope: str, attributes: Attributes) -> Plan:
    names = (scope, *attributes)
    plan = _plans.get(names)
    if plan is None:
        known = set(_KNOWN.intersection(attributes))
        for key in attributes:
            if key.startswith(_INDEXED):
                known.update(f"{p}N" for p in _INDEXED if key.startswith(p) and key[len(p) :][:1].isdigit())
        plan = _plan_for_known(scope[:200], frozenset(known))
        if sum(map(len, names)) <= _CACHED_KEY_CHARACTERS:
            if len(_plans) >= 1024:
                _plans.clear()
            _plans[names] = plan
    return plan
