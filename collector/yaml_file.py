"""Reads a YAML file that a person wrote into typed settings, or says exactly what is wrong with it."""

import difflib
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect
import yaml

from spanreel.model.errors import ConfigError

_STRAYS = {
    "```": "a Markdown fence is no part of YAML. Delete the lines that start with ```",
    r" *\t": "a tab is used to indent. Use spaces",
    r"[ -]*(?:[\w./-]+: *)?\xa0": "a no-break space, as pasted from a web page. Type an ordinary space there",
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML would let a repeated key silently replace the first."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """The file's one document. An empty file gives an empty mapping."""
    try:
        document = yaml.load(path.expanduser().read_bytes(), _Loader)
    except OSError as error:
        raise ConfigError(f"Can't read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = _stray_character(error) or f"{line}: {error.problem}. Correct the YAML there."
        raise ConfigError(f"{path}{problem}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(
            f"{path}: {error.reason} at position {error.position}. Save the file as UTF-8 text."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Correct the YAML.") from None
    return {} if document is None else document


def _stray_character(error: yaml.MarkedYAMLError) -> str | None:
    """The parser trips over what follows one of these, which looks right on the screen."""
    mark = error.problem_mark
    lines = (mark.buffer or "").splitlines()[: mark.line + 1] if mark else []
    for number, line in reversed(list(enumerate(lines, 1))):
        for pattern, problem in _STRAYS.items():
            if re.match(pattern, line):
                return f", line {number}: {problem}."
    return None


def load_yaml[T](path: Path, shape: type[T]) -> T:
    document = read_yaml(path)
    try:
        return convert(document, shape)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def convert[T](document: Any, shape: type[T], at: str = "") -> T:
    """Checks a document against a type. `at` is the document's own path, for messages."""
    document = _checked(document, msgspec.inspect.type_info(shape), at)
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        where = (at + inner.rstrip("`")).lstrip(".")
        raise ConfigError(f"{where}: {problem}." if where else f"{problem}.") from None


def unknown_name(what: str, name: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid choice."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    if nearest:
        return f"unknown {what} {name!r}. Did you mean {nearest[0]!r}?"
    return f"unknown {what} {name!r}. " + (f"Choose from: {', '.join(choices)}." if choices else "Remove it.")


def _checked(value: Any, info: msgspec.inspect.Type, at: str) -> Any:
    """Refuses unknown keys with their path, and reads a section with nothing under it as an empty one."""
    kinds = msgspec.inspect
    for option in info.types if isinstance(info, kinds.UnionType) else (info,):
        if isinstance(option, kinds.StructType) and (value is None or isinstance(value, dict)):
            fields = {field.encode_name: field.type for field in option.fields}
            checked = {}
            for key, item in (value or {}).items():
                path = f"{at}.{key}".lstrip(".")
                if key in fields:
                    if (item := _checked(item, fields[key], path)) is not None or not _is_list(fields[key]):
                        checked[key] = item
                elif option.forbid_unknown_fields:
                    raise ConfigError(f"{path}: {unknown_name('key', str(key), fields)}")
            return checked
        if isinstance(option, kinds.DictType) and (value is None or isinstance(value, dict)):
            items = (value or {}).items()
            return {str(key): _entry(item, option.value_type, f"{at}.{key}") for key, item in items}
        if isinstance(option, kinds.CollectionType) and isinstance(value, list):
            return [_checked(item, option.item_type, f"{at}[{index}]") for index, item in enumerate(value)]
    return value


def _is_list(info: msgspec.inspect.Type) -> bool:
    return isinstance(info, msgspec.inspect.CollectionType)


def _entry(value: Any, info: msgspec.inspect.Type, at: str) -> Any:
    """msgspec's messages leave a mapping's keys out of the path, so its entries are checked here."""
    if isinstance(info, msgspec.inspect.StructType):
        convert(value, info.cls, at)
    return _checked(value, info, at)
