"""Reads the facts of every record in a batch, by whichever conventions it follows."""

from collections import defaultdict

from spanreel.model.batch import (
    Batch,
    Declaration,
    LooseEvent,
    Resource,
    RunKey,
    Span,
)
from spanreel.model.conventions import identity
from spanreel.model.conventions.content import Content, contents
from spanreel.model.conventions.convention import name_of, parse_json
from spanreel.model.conventions.exchange import read_prompt, read_reply, user_words
from spanreel.model.conventions.faults import is_pause
from spanreel.model.conventions.genai import OPERATIONS
from spanreel.model.conventions.genai_events import CHOICE, message_in, speaker_of
from spanreel.model.conventions.identity import id_of
from spanreel.model.conventions.native import SPAN_ROLES
from spanreel.model.conventions.plan import Plan, plan_for
from spanreel.model.conventions.span_words import read_model_calls, read_outer_span
from spanreel.model.conventions.usage import MAX_TOKENS, make_usage, token_count
from spanreel.model.facts import UNFAILED_SPAN_STATUSES, Facts, Role, Usage
from spanreel.model.settings import ConventionSettings
from spanreel.model.values import Attributes

_CLIENT = 3
_DOUBTFUL_PROVIDERS = frozenset(
    ("strands-agents", "gcp.vertex.agent", "langchain", "langgraph", "crewai", "gemini")
)
_RESOURCE_RANK = 1000
"""A resource describes a whole process, so any span's own word is better."""

_Siblings = dict[tuple[str, str, str | None], dict[str, tuple[Span, Plan]]]
"""Model spans by project, run and parent, then by id, since a later copy replaces an earlier one."""


class FactReader:
    def __init__(self, settings: ConventionSettings) -> None:
        self._settings = settings
        self._configured = bool(settings.session_attributes or settings.person_attributes)

    def read(self, batch: Batch) -> None:
        """Replaces the facts of every span, loose event and declaration."""
        model_spans: _Siblings = defaultdict(dict)
        resource, of_resource = None, None
        for span in batch.spans:
            attributes, scope = span.attributes, span.scope.name
            plan = plan_for(scope, attributes)
            facts = span.facts = self._read_attributes(attributes, plan, span)
            if span.events:
                facts.event_count = len(span.events)
            if (
                span.status not in UNFAILED_SPAN_STATUSES
                or facts.reported_failure
                or "error.type" in attributes
            ):
                _read_failure(span)
            if span.resource is not resource:
                resource, of_resource = span.resource, self._read_resource(span.resource)
            if of_resource is not None:
                _inherit(facts, of_resource)
            if facts.role == "tool":
                facts.emitter = scope or None
                facts.tool_name = facts.tool_name or span.name.removeprefix("execute_tool ")
                continue
            facts.tool_name = None
            if facts.role == "llm":
                facts.emitter = scope or None
                model_spans[span.project_id, span.run_id, span.parent_id][span.id] = span, plan
            elif plan.inputs or plan.outputs or span.events:
                read_outer_span(span, plan)
        for siblings in model_spans.values():
            read_model_calls(list(siblings.values()))
        for loose in batch.events:
            loose.facts = self._read_event(loose)
        if batch.declarations:
            self._read_declarations(batch)

    def identities(self, record: Span | LooseEvent | Declaration) -> list[str]:
        """Every session and person id in a record, as it was sent."""
        if isinstance(record, Declaration):
            places, found = [record.attributes], [record.session_key, record.person_id]
        else:
            events = record.events if isinstance(record, Span) else [record.event]
            places, found = [record.resource.attributes, *(event.attributes for event in events)], []
            if isinstance(record, Span):
                places.insert(0, record.attributes)
        for attributes in places:
            plan = plan_for("", attributes)
            found += [
                name for name, _ in identity.sessions(attributes, plan, self._settings.session_attributes)
            ]
            found += [
                name for name, _ in identity.persons(attributes, plan, self._settings.person_attributes)
            ]
        unquoted = [name_of(parse_json(name)) for name in found if name and name.startswith('"')]
        return list(dict.fromkeys(filter(None, unquoted + found)))

    def _read_attributes(self, attributes: Attributes, plan: Plan, span: Span | None = None) -> Facts:
        facts = Facts()
        for name, key in plan.names:
            value = attributes[key]
            if value and (type(value) is str or (value := name_of(value))):
                setattr(facts, name, value)
        if plan.counts:
            counts = [0, 0, 0, 0, 0, 0]
            for place, key in plan.counts:
                value = attributes[key]
                if value := value if type(value) is int and 0 <= value <= MAX_TOKENS else token_count(value):
                    counts[place] = value
            facts.usage = make_usage(counts, plan.input_excludes_cache) or _embedded(counts, attributes, plan)
        if plan.metadata or self._configured:
            self._read_identity(facts, attributes, plan)
        else:
            # The same as `_read_identity` gives, at a fraction of its cost.
            for key, rank in plan.session:
                if value := id_of(attributes[key]):
                    facts.session_key, facts.session_rank = value, rank
                    break
            for key, rank in plan.person:
                if value := id_of(attributes[key]):
                    facts.person_id, facts.person_rank = value, rank
                    break
        for key in plan.turn_number:
            value = attributes[key]
            facts.turn_number = token_count(value) or (0 if value in (0, "0") else None)

        for key, roles in plan.kinds:
            if type(value := attributes[key]) is str and (role := roles.get(value)):
                facts.role = role
                break
        else:
            facts.role = _implied_role(facts, span, has_kind=bool(plan.kinds))
        if facts.role == "llm":
            if not facts.request_model:
                facts.request_model = name_of(attributes.get("model"))
            if plan.not_calls and span and span.name.endswith(plan.not_calls) and not facts.usage:
                facts.role = "other"
        for refine in plan.refine:
            refine(facts, attributes)
        if facts.provider in _DOUBTFUL_PROVIDERS:
            facts.provider = _true_provider(facts)
        return facts

    def _read_identity(self, facts: Facts, attributes: Attributes, plan: Plan) -> None:
        sessions = identity.sessions(attributes, plan, self._settings.session_attributes)
        facts.session_key, facts.session_rank = next(sessions, (None, 0))
        persons = identity.persons(attributes, plan, self._settings.person_attributes)
        facts.person_id, facts.person_rank = next(persons, (None, 0))

    def _read_resource(self, resource: Resource) -> Facts | None:
        facts = self._read_attributes(resource.attributes, plan_for("", resource.attributes))
        return facts if facts.session_key or facts.person_id or facts.task_id else None

    def _read_event(self, loose: LooseEvent) -> Facts:
        event = loose.event
        plan = plan_for(loose.scope.name, event.attributes)
        facts = self._read_attributes(event.attributes, plan)
        facts.tool_name = None
        if not event.name.startswith("gen_ai.") and facts.usage:
            # Only a GenAI event reports a call. Any other that mentions tokens may be about a budget.
            facts.usage = None
        speaker = speaker_of(event)
        if speaker == CHOICE:
            facts.reply = read_reply([Content([message_in(event, speaker)])], of_model=True)
        elif speaker == "user":
            facts.prompt = user_words(message_in(event, speaker))
            facts.speaker = speaker if facts.prompt else "tool"
        elif speaker:
            facts.speaker = speaker
        elif plan.inputs or plan.outputs:
            facts.prompt = read_prompt(contents("inputs", plan, event.attributes), of_model=True)
            facts.reply = read_reply(contents("outputs", plan, event.attributes), of_model=True)
        facts.role = "llm" if facts.usage else "other"
        facts.emitter = loose.scope.name or None if facts.usage else None
        return facts

    def _read_declarations(self, batch: Batch) -> None:
        models: dict[RunKey, str] = {}
        for declaration in batch.declarations:
            if declaration.model:
                models[declaration.project_id, declaration.run_id] = declaration.model
        for span in batch.spans:
            facts = span.facts
            if facts.usage and not (facts.model or facts.request_model):
                facts.request_model = models.get((span.project_id, span.run_id))
        for declared in batch.declarations:
            attributes = declared.attributes
            plan = plan_for("", attributes)
            facts = declared.facts = self._read_attributes(attributes, plan)
            facts.role, facts.tool_name = "other", None
            facts.model = declared.model or models.get((declared.project_id, declared.run_id))
            cache = declared.cache_read_tokens, declared.cache_write_tokens
            counts = declared.input_tokens, declared.output_tokens, *cache, 0, 0
            facts.usage = make_usage([token_count(count) for count in counts])
            facts.prompt = read_prompt(contents("inputs", plan, attributes), of_model=False)
            facts.reply = read_reply(contents("outputs", plan, attributes), of_model=False)


def _embedded(counts: list[int], attributes: Attributes, plan: Plan) -> Usage | None:
    """An embedding may report only a total, which is all input. Another call's total can't be split."""
    embeds = any("embed" in str(attributes[key]).lower() for key, _ in plan.kinds)
    return Usage(counts[-1]) if counts[-1] and embeds else None


def _implied_role(facts: Facts, span: Span | None, *, has_kind: bool) -> Role:
    """The role of a span that states none that we know."""
    if span is not None:
        # A call that fails early may have nothing but its name, such as "chat gpt-4o".
        role = SPAN_ROLES.get(span.name) or OPERATIONS.get(span.name.partition(" ")[0])
        if role and (role != "llm" or span.kind == _CLIENT or span.name in SPAN_ROLES):
            return role
    if facts.usage or (not has_kind and (facts.model or facts.request_model)):
        return "llm"
    return "tool" if facts.tool_name and not has_kind else "other"


def _true_provider(facts: Facts) -> str | None:
    """Frameworks put their own name where the provider's belongs, and ADK says `gemini` for any model."""
    routed, _, model = (facts.request_model or "").partition("/")
    if facts.provider == "gemini" and (not model or "gemini" in model):
        return facts.provider
    return routed if model and routed != "models" else None


def _read_failure(span: Span) -> None:
    if span.status == "unset" and span.attributes.get("error.type"):
        span.facts.reported_failure = True
    span.facts.paused = is_pause(span)


def _inherit(facts: Facts, of_resource: Facts) -> None:
    def rank(own: int) -> int:
        return own if own < 0 else own + _RESOURCE_RANK

    if of_resource.session_key and (
        not facts.session_key or rank(of_resource.session_rank) < facts.session_rank
    ):
        facts.session_key, facts.session_rank = of_resource.session_key, rank(of_resource.session_rank)
    if of_resource.person_id and (not facts.person_id or rank(of_resource.person_rank) < facts.person_rank):
        facts.person_id, facts.person_rank = of_resource.person_id, rank(of_resource.person_rank)
    facts.task_id = facts.task_id or of_resource.task_id
