"""Decides which spans' messages are worth reading, and reads them into prompts and replies."""

from operator import countOf

from spanreel.model.batch import PARENT_IS_REMOTE, Span
from spanreel.model.conventions.content import contents
from spanreel.model.conventions.exchange import read_prompt, read_reply
from spanreel.model.conventions.genai_messages import adds_no_user_message, quick_prompt, quick_reply
from spanreel.model.conventions.plan import Plan
from spanreel.model.facts import Prompt, Reply
from spanreel.model.tree import end_of, start_order

_INPUT = "gen_ai.input.messages"
_OUTPUT = "gen_ai.output.messages"


def read_outer_span(span: Span, plan: Plan) -> None:
    """Any span above the first model call may hold the user's words. Only a root or an agent answers."""
    facts = span.facts
    if facts.role == "agent" or span.parent_id is None or span.flags & PARENT_IS_REMOTE:
        facts.prompt = _prompt(span, plan, of_model=False)
        # Strands adds a newline to the answer on its agent span, so the model's is the exact one.
        if not span.scope.name.startswith("strands"):
            facts.reply = _reply(span, plan, of_model=False)
    elif plan.inputs:
        found = contents("inputs", plan, span.attributes, (), span.dropped_attributes)
        if prompt := read_prompt(found, of_model=False):
            facts.prompt, prompt.history = prompt, []


def read_model_calls(siblings: list[tuple[Span, Plan]]) -> None:
    """Reads only those model calls under one parent that could be the run's first or last.

    The others repeat the same history. Skipping them changes no summary, however the run is split up.
    """
    in_sequence = _in_sequence(siblings)
    if not in_sequence:
        siblings.sort(key=lambda pair: start_order(pair[0]))
    for first, plan in siblings:
        first.facts.prompt = _prompt(first, plan, of_model=True)
        if first.facts.prompt:
            break
    if not in_sequence:
        siblings.sort(key=lambda pair: end_of(pair[0]))
    last_end = None
    for span, plan in reversed(siblings):
        if last_end is not None and (in_sequence or end_of(span) < last_end):
            break
        facts = span.facts
        facts.reply = _reply(span, plan, of_model=True)
        if facts.reply:
            last_end = end_of(span)
            if first.facts.prompt and not facts.prompt:
                facts.user_messages = _user_messages(span, plan, first)


def _in_sequence(siblings: list[tuple[Span, Plan]]) -> bool:
    free_at = -1
    for span, _ in siblings:
        if span.start_ns <= free_at or span.end_ns is None or span.end_ns < span.start_ns:
            return False
        free_at = span.end_ns
    return True


def _user_messages(span: Span, plan: Plan, first: Span) -> int:
    key, encoding, _ = plan.inputs[0] if plan.inputs else ("", "text", None)
    if encoding == "indexed":
        same = countOf(first.attributes.values(), "user") == countOf(span.attributes.values(), "user") > 0
    else:
        same = adds_no_user_message(first.attributes.get(key), span.attributes.get(key))
    prompt = first.facts.prompt if same else _prompt(span, plan, of_model=True)
    return prompt.user_messages if prompt else 0


def _prompt(span: Span, plan: Plan, *, of_model: bool) -> Prompt | None:
    attributes = span.attributes
    is_genai = plan.inputs and plan.inputs[0].key == _INPUT
    prompt = (quick_prompt(attributes[_INPUT], of_model=of_model) if is_genai else None) or read_prompt(
        contents("inputs", plan, attributes, span.events, span.dropped_attributes), of_model=of_model
    )
    # Whatever follows text that survived the trimming is whole.
    if plan.trim_marks and prompt and not any(prompt.history):
        prompt.flaw = "truncated"
    return prompt


def _reply(span: Span, plan: Plan, *, of_model: bool) -> Reply | None:
    attributes = span.attributes
    is_genai = plan.outputs and plan.outputs[0].key == _OUTPUT
    reply = (quick_reply(attributes[_OUTPUT]) if is_genai else None) or read_reply(
        contents("outputs", plan, attributes, span.events, span.dropped_attributes), of_model=of_model
    )
    if plan.trim_marks and reply:
        prompt = _prompt(span, plan, of_model=of_model)
        reply.flaw = reply.flaw if prompt and prompt.text else "truncated"
    return reply
