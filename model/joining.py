"""Joins the facts of loose events, such as log records, to the spans they belong to."""

from msgspec import structs

from spanreel.model.batch import LooseEvent, Span
from spanreel.model.facts import Facts, Prompt, Reply, recent_history

_FILLED = ("provider", "model", "request_model", "response_id", "prompt")


def join_events(spans: list[Span], events: list[LooseEvent]) -> list[Span]:
    """The spans, with copies in place of those that events add to.

    An event with usage that belongs to no model span is a call of its own, and is returned as a span too.
    """
    of_span: dict[str | None, list[Facts]] = {}
    model_span_ids = {span.id for span in spans if span.facts.role == "llm"}
    calls = []
    for loose in sorted(events, key=lambda loose: (loose.event.time_ns, loose.position, loose.id)):
        facts, time_ns = loose.facts, loose.event.time_ns
        if facts.usage and loose.span_id not in model_span_ids:
            name = loose.event.name
            calls.append(Span("", "", loose.id, loose.span_id, name, time_ns, time_ns, facts=facts))
        elif facts.speaker or facts.prompt or facts.reply or facts.usage or facts.model:
            of_span.setdefault(loose.span_id, []).append(facts)
    joined = [
        structs.replace(span, facts=_join(span.facts, of_span[span.id])) if span.id in of_span else span
        for span in spans
    ]
    return joined + calls


def _join(own: Facts, events: list[Facts]) -> Facts:
    facts = structs.replace(own)
    for event in events:
        if event.speaker:
            continue
        for name in _FILLED:
            if getattr(facts, name) is None:
                setattr(facts, name, getattr(event, name))
        if facts.usage is None and event.usage:
            facts.usage, facts.cost_picos = event.usage, event.cost_picos
    facts.prompt = facts.prompt or _prompt([event for event in events if event.speaker])
    facts.reply = facts.reply or _reply([event.reply for event in events if event.reply])
    return facts


def _prompt(messages: list[Facts]) -> Prompt | None:
    """The prompt of a call that logged each message of its input on its own."""
    said = [facts.prompt for facts in messages if facts.speaker == "user" and facts.prompt]
    continues = bool(messages) and messages[-1].speaker == "tool"
    if not said:
        silent = not messages or any(facts.speaker == "user" for facts in messages)
        return None if silent else Prompt(flaw="no_text", continues=continues)
    history = recent_history([prompt.text or "" for prompt in said[:-1]])
    return structs.replace(said[-1], history=history, earlier=len(said) - 1, continues=continues)


def _reply(choices: list[Reply]) -> Reply | None:
    if any(choice != choices[0] for choice in choices):
        return structs.replace(choices[0], rivals=True)
    return choices[0] if choices else None
