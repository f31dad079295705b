"""The `include` and `exclude` settings with which `filter` and `attributes` choose records."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, get_args

import msgspec

from spanreel.model.batch import LooseEvent, Record, Span
from spanreel.model.errors import ConfigError
from spanreel.model.secret_scan import compile_pattern
from spanreel.model.settings import Settings
from spanreel.model.values import Attributes, Value

SpanKind = Literal[
    "SPAN_KIND_UNSPECIFIED",
    "SPAN_KIND_INTERNAL",
    "SPAN_KIND_SERVER",
    "SPAN_KIND_CLIENT",
    "SPAN_KIND_PRODUCER",
    "SPAN_KIND_CONSUMER",
]
_KINDS: tuple[str, ...] = get_args(SpanKind)
_CACHED_LENGTH = 256

Test = Callable[[Any], bool]


class AttributeMatch(Settings, frozen=True):
    key: str
    value: str | bool | int | float | None = None
    """Left out, any value matches."""


class LibraryMatch(Settings, frozen=True):
    name: str
    version: str | None = None


class Match(Settings, frozen=True):
    """Each property given must match: all of `attributes` and `resources`, and one of any other list."""

    match_type: Literal["strict", "regexp"] = "strict"
    projects: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    span_names: tuple[str, ...] = ()
    span_kinds: tuple[SpanKind, ...] = ()
    event_names: tuple[str, ...] = ()
    attributes: tuple[AttributeMatch, ...] = ()
    resources: tuple[AttributeMatch, ...] = ()
    libraries: tuple[LibraryMatch, ...] = ()


class Selection(Settings, frozen=True):
    """Each is one match, or a list of which any one will do."""

    include: Match | tuple[Match, ...] = ()
    exclude: Match | tuple[Match, ...] = ()

    @property
    def matches(self) -> list[Match]:
        return [*_listed(self.include), *_listed(self.exclude)]


def selector(selection: Selection, at: str = "") -> Callable[[Record], bool]:
    """True for a record that is included and not excluded. `at` starts the paths in error messages."""
    included = _any_match(selection.include, f"{at}include")
    excluded = _any_match(selection.exclude, f"{at}exclude")
    return lambda record: (not included or included(record)) and not (excluded and excluded(record))


def own_attributes(record: Record) -> Attributes:
    return record.event.attributes if isinstance(record, LooseEvent) else getattr(record, "attributes", {})


def as_text(value: Value) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def searcher(pattern: str, where: str) -> Callable[[str], bool]:
    """Names and keys repeat, so their answers are remembered."""
    compiled = compile_pattern(pattern, where)

    def search(text: str) -> bool:
        return compiled.search(text.encode()) is not None

    remembered = lru_cache(4096)(search)
    return lambda text: remembered(text) if len(text) <= _CACHED_LENGTH else search(text)


def _listed(matches: Match | tuple[Match, ...]) -> tuple[Match, ...]:
    return (matches,) if isinstance(matches, Match) else matches


def _any_match(matches: Match | tuple[Match, ...], where: str) -> Test | None:
    tests = [_matcher(match, where) for match in _listed(matches)]
    if len(tests) == 1:
        return tests[0]
    return (lambda record: any(test(record) for test in tests)) if tests else None


def _matcher(match: Match, where: str) -> Test:
    def one_of(wanted: Sequence[str], name: str) -> Callable[[str], bool]:
        if match.match_type == "strict":
            return frozenset(wanted).__contains__
        searches = [searcher(pattern, f"{where}.{name}") for pattern in wanted]
        return searches[0] if len(searches) == 1 else lambda text: any(search(text) for search in searches)

    def holds(wanted: AttributeMatch, name: str, read: Callable[[Any], Attributes]) -> Test:
        key, test = wanted.key, one_of([as_text(wanted.value)], name)
        if wanted.value is None:
            return lambda record: key in read(record)
        return lambda record: key in (attributes := read(record)) and test(as_text(attributes[key]))

    projects, services = one_of(match.projects, "projects"), one_of(match.services, "services")
    spans, events = one_of(match.span_names, "span_names"), one_of(match.event_names, "event_names")
    kinds = {_KINDS.index(kind) for kind in match.span_kinds}
    libraries = [
        (one_of([each.name], "libraries"), each.version and one_of([each.version], "libraries"))
        for each in match.libraries
    ]
    by_property: list[tuple[Sequence[Any], Test]] = [
        (match.projects, lambda record: projects(record.project_id)),
        (match.span_names, lambda record: type(record) is Span and spans(record.name)),
        (match.span_kinds, lambda record: type(record) is Span and record.kind in kinds),
        (match.event_names, lambda record: type(record) is LooseEvent and events(record.event.name)),
        (match.services, lambda record: services(as_text(_resource(record).get("service.name", "")))),
        (
            match.libraries,
            lambda record: (
                hasattr(record, "scope")
                and any(
                    name(record.scope.name) and (not version or version(record.scope.version))
                    for name, version in libraries
                )
            ),
        ),
    ]
    tests = [test for given, test in by_property if given]
    tests += [holds(each, "attributes", own_attributes) for each in match.attributes]
    tests += [holds(each, "resources", _resource) for each in match.resources]
    if not tests:
        raise ConfigError(
            f"{where}: it would match everything. Add a property, such as span_names or attributes."
        )
    return tests[0] if len(tests) == 1 else lambda record: all(test(record) for test in tests)


def _resource(record: Record) -> Attributes:
    return record.resource.attributes if isinstance(record, Span | LooseEvent) else {}
