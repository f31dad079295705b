"""The `tagging` processor: leaves on each record its best evidence for a failure tag."""

import re
from collections.abc import Iterator
from typing import Annotated
from zlib import crc32

import re2
from msgspec import Meta

from spanreel.model.batch import Batch, Event, Span
from spanreel.model.component import Context, Processor
from spanreel.model.conventions.content import tool_texts
from spanreel.model.conventions.faults import error_messages, error_types
from spanreel.model.conventions.shapes import as_text
from spanreel.model.errors import ConfigError
from spanreel.model.facts import UNFAILED_SPAN_STATUSES, USER_RULE_RANK, Evidence
from spanreel.model.settings import Settings
from spanreel.model.tag_rules import TRIGGER_KEYS, event_evidence, span_evidence, status_evidence
from spanreel.model.tree import has_failed, is_work

Tag = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.:-]{0,63}$")]


class TagRule(Settings, frozen=True):
    """Tags a run that has a span for which every condition given holds. Patterns are RE2, found anywhere."""

    tag: Tag
    name: str | None = None
    """What `failure_evidence` calls the rule. By default its tag."""
    span_name: str | None = None
    event_name: str | None = None
    error_type: str | None = None
    error_message: str | None = None
    attributes: dict[str, str | int | float | bool] = {}
    """Text is a pattern. A number or a boolean must be equal."""
    failed: bool | None = None


class TaggingConfig(Settings, frozen=True):
    rules: tuple[TagRule, ...] = ()


class _UserRule:
    def __init__(self, rule: TagRule, where: str) -> None:
        self.evidence = Evidence(rule.tag, rule.name or rule.tag, USER_RULE_RANK)
        self._failed = rule.failed
        self._patterns = {
            field: _compile(pattern, f"{where}.{field}")
            for field in ("span_name", "event_name", "error_type", "error_message")
            if (pattern := getattr(rule, field)) is not None
        }
        self._attributes = {
            key: _compile(
                wanted if isinstance(wanted, str) else f"^{re.escape(as_text(wanted))}$",
                f"{where}.attributes.{key}",
            )
            for key, wanted in rule.attributes.items()
        }
        if not (self._patterns or self._attributes or rule.failed):
            raise ConfigError(
                f"{where} has no condition, so it would tag every run. "
                "Give it span_name, event_name, error_type, error_message or attributes."
            )

    def matches_span(self, span: Span) -> bool:
        failed = has_failed(span)
        if self._failed not in (None, failed):
            return False
        for field, pattern in self._patterns.items():
            if field == "span_name":
                texts = [span.name]
            elif field == "event_name":
                texts = [event.name for event in span.events]
            else:
                texts = (
                    [] if not failed else error_types(span) if field == "error_type" else error_messages(span)
                )
            if not any(pattern.search(text) for text in texts):
                return False
        named = self._patterns.get("event_name")
        events = [event for event in span.events if named.search(event.name)] if named else []
        return self._has_attributes(span) or any(map(self._has_attributes, events))

    def matches_event(self, event: Event) -> bool:
        """An event that arrived on its own can meet only a rule that asks nothing of its span."""
        if self._failed or self._patterns.keys() != {"event_name"}:
            return False
        return bool(self._patterns["event_name"].search(event.name)) and self._has_attributes(event)

    def _has_attributes(self, holder: Span | Event) -> bool:
        found = holder.attributes
        return all(
            key in found and pattern.search(as_text(found[key])) for key, pattern in self._attributes.items()
        )


def _compile(pattern: str, where: str) -> re.Pattern[str]:
    options = re2.Options()
    options.log_errors = False
    try:
        compiled: re.Pattern[str] = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ConfigError(
            f"{where} is not a valid RE2 pattern ({reason}). Put a backslash before a literal bracket; "
            "RE2 has no lookaround and no backreferences."
        ) from None
    return compiled


class TaggingProcessor(Processor):
    Config = TaggingConfig
    uses_facts = True
    stateless = True

    def __init__(self, config: TaggingConfig, context: Context) -> None:
        super().__init__(config, context)
        where = f"processors.{context.id or 'tagging'}.rules"
        self._rules = [_UserRule(rule, f"{where}[{index}]") for index, rule in enumerate(config.rules)]

    def process(self, batch: Batch) -> Batch:
        rules, is_plain = self._rules, TRIGGER_KEYS.isdisjoint
        for span in batch.spans:
            facts = span.facts
            if facts.role == "tool":
                facts.tool_digest = _tool_digest(span)
            healthy = span.status in UNFAILED_SPAN_STATUSES and not facts.reported_failure
            if rules or not healthy or not is_plain(span.attributes) or "loop" in span.name:
                mine = (rule.evidence for rule in rules if rule.matches_span(span))
                facts.evidence = _best(facts.evidence, mine, span_evidence(span))
            if span.events:
                _read_events(span)
        for loose in batch.events:
            mine = (rule.evidence for rule in rules if rule.matches_event(loose.event))
            loose.facts.evidence = _best(loose.facts.evidence, mine, event_evidence(loose.event))
        for declaration in batch.declarations:
            declaration.facts.evidence = status_evidence(declaration.status, declaration.attributes)
        return batch


def _best(earlier: Evidence | None, *found: Iterator[Evidence]) -> Evidence | None:
    """`earlier` is from another `tagging` processor in the same pipeline."""
    candidates = [earlier] if earlier else []
    for more in found:
        candidates += more
    return min(candidates, key=lambda evidence: evidence.rank, default=None)


def _read_events(span: Span) -> None:
    failed = has_failed(span)
    latest: dict[Evidence, int] = {}
    for event in span.events:
        if not (failed and event.name == "exception"):
            for evidence in event_evidence(event):
                latest[evidence] = max(event.time_ns, latest.get(evidence, 0))
    if is_work(span):
        span.facts.evidence = _best(span.facts.evidence, iter(latest))
    else:
        span.facts.event_evidence = list(latest.items())


def _tool_digest(span: Span) -> int | None:
    """Without both arguments and an outcome, five calls in a row may well be five different things."""
    arguments, result = tool_texts(span, span.events)
    if result is None and has_failed(span):
        result = "\n".join(error_messages(span))
    if arguments is None or result is None:
        return None
    return crc32(result.encode(), crc32(arguments.encode()))
