"""Finds the session and the person that a record names."""

from collections.abc import Iterator

from spanreel.model.conventions.convention import Keys, name_of, parse_object
from spanreel.model.conventions.plan import PERSON_KEYS, SESSION_KEYS, Plan
from spanreel.model.values import Attributes, Value

Ranked = tuple[str, int]
"""An id, and the place of its attribute in the order of preference. Configured attributes are below zero."""

NESTED_SESSION = (
    "session_id",
    "sessionId",
    "langfuse_session_id",
    "conversation_id",
    "thread_id",
    "chat_id",
)
NESTED_PERSON = ("user_id", "userId", "langfuse_user_id")
_NOBODY = frozenset(("", "None", "null", "undefined"))
"""What a missing id looks like once a sender has turned it into text."""


def sessions(attributes: Attributes, plan: Plan, configured: Keys) -> Iterator[Ranked]:
    """Best first."""
    return _ids(attributes, configured, plan.session, plan.metadata, NESTED_SESSION, len(SESSION_KEYS))


def persons(attributes: Attributes, plan: Plan, configured: Keys) -> Iterator[Ranked]:
    return _ids(attributes, configured, plan.person, plan.metadata, NESTED_PERSON, len(PERSON_KEYS))


def id_of(value: Value) -> str | None:
    return (None if value in _NOBODY else value) if type(value) is str else name_of(value)


def _ids(
    attributes: Attributes,
    configured: Keys,
    built_in: tuple[tuple[str, int], ...],
    metadata: Keys,
    nested: Keys,
    nested_rank: int,
) -> Iterator[Ranked]:
    found = [(_at_path(attributes, key), rank) for rank, key in enumerate(configured, -len(configured))]
    found += [(attributes[key], rank) for key, rank in built_in]
    for key in metadata:
        fields = parse_object(attributes[key])
        found += [(fields[name], rank) for rank, name in enumerate(nested, nested_rank) if name in fields]
    return ((name, rank) for value, rank in found if (name := id_of(value)))


def _at_path(attributes: Attributes, path: str) -> Value:
    """An attribute by its name, or else a field of a JSON attribute, as in `metadata.customer`."""
    if path in attributes:
        return attributes[path]
    key, _, name = path.rpartition(".")
    return parse_object(attributes[key]).get(name) if key in attributes else None
