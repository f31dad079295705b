"""Finds plugins through entry points. The built-in components are found the same way."""

import re
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from spanreel.collector.yaml_file import convert, unknown_name
from spanreel.model.errors import ConfigError

Kind = Literal["receivers", "processors", "exporters", "drivers"]

_ID = re.compile(r"([A-Za-z][A-Za-z0-9_]{0,62})(/[^\s/]\S*)?")


@cache
def plugin(kind: Kind, type_name: str) -> Any:
    entries = entry_points(group=f"spanreel.{kind}")
    if type_name not in entries.names:
        raise ConfigError(unknown_name(f"{kind[:-1]} type", type_name, entries.names))
    try:
        return entries[type_name].load()
    except ImportError as error:
        raise ConfigError(f"the {kind[:-1]} {type_name!r} can't be loaded: {error}") from None


def type_of(component_id: str) -> str:
    match = _ID.fullmatch(component_id)
    if not match:
        raise ConfigError(f"{component_id!r} is not an id. Write `type` or `type/name`.")
    return match[1]


def configured(kind: Kind, component_id: str, document: Any) -> tuple[Any, Any]:
    """A component's class and its checked config."""
    at = f"{kind}.{component_id}"
    try:
        component = plugin(kind, type_of(component_id))
    except ConfigError as error:
        raise ConfigError(f"{at}: {error}") from None
    return component, convert(document, component.Config, at)
