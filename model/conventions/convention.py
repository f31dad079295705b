"""How a convention is written down: which attributes hold what, best first."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

from spanreel.model.facts import Facts, Role
from spanreel.model.values import Attributes, Value

Keys = tuple[str, ...]


class Source(NamedTuple):
    """An attribute with a span's input or output."""

    key: str
    encoding: Literal["text", "json", "either", "indexed"] = "either"
    """`either` is JSON if it is a list or an object. `indexed` is flattened into `key.0.role` and so on."""
    shape: Callable[[Value, Attributes], Value] | None = None
    """Turns the decoded value into messages, where their shape is the convention's own."""


@dataclass(frozen=True, kw_only=True)
class Convention:
    scope: str = ""
    """Limits the convention to instrumentation scopes whose name starts like this."""
    kinds: Mapping[str, Mapping[str, Role]] = field(default_factory=dict)
    not_calls: Keys = ()
    """Endings of span names that are marked as a model call or tool call and are none."""
    provider: Keys = ()
    model: Keys = ()
    request_model: Keys = ()
    response_id: Keys = ()
    tool_name: Keys = ()
    agent_name: Keys = ()
    task_id: Keys = ()
    session: Keys = ()
    person: Keys = ()
    metadata: Keys = ()
    """JSON objects in which an application may name the session and the person."""
    turn_number: Keys = ()
    input_tokens: Keys = ()
    output_tokens: Keys = ()
    cache_read_tokens: Keys = ()
    cache_write_tokens: Keys = ()
    reasoning_tokens: Keys = ()
    total_tokens: Keys = ()
    input_excludes_cache: bool = False
    inputs: tuple[Source, ...] = ()
    outputs: tuple[Source, ...] = ()
    instructions: tuple[Source, ...] = ()
    trim_marks: Keys = ()
    """Say that messages lost parts, the oldest first, to fit a size limit."""
    tool_arguments: tuple[Source, ...] = ()
    tool_result: tuple[Source, ...] = ()
    refine: Mapping[str, Callable[[Facts, Attributes], None]] = field(default_factory=dict)
    """What no table can say. Each function runs last, on records that have its attribute."""


_decode = msgspec.json.Decoder().decode


def parse_json(value: Value) -> Value:
    """What JSON text stands for, or None if it is no JSON. Structured values pass through."""
    if not isinstance(value, str):
        return value
    try:
        return _decode(value)
    except ValueError, RecursionError:
        return None


def parse_object(value: Value) -> Attributes:
    parsed = parse_json(value)
    return parsed if isinstance(parsed, dict) else {}


def name_of(value: Value) -> str | None:
    """A name or an id, which some senders give as a number."""
    return value or None if type(value) is str else str(value) if type(value) is int else None
