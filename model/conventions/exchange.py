"""Narrows a span's input to a `Prompt`, and its output to a `Reply`."""

import re
from collections.abc import Iterable

from spanreel.model.conventions.content import Content
from spanreel.model.conventions.shapes import first_of, message_list, read_message, role_of
from spanreel.model.facts import Flaw, Prompt, Reply, recent_history
from spanreel.model.values import Value

ELIDED = frozenset(("<elided>", "__REDACTED__", "redacted-by-litellm"))
"""What senders write in place of content that they were told not to capture."""

_ANSWER_KEYS = ("output", "response", "answer", "result", "final_output", "raw", "outputs")
_RAW_RESPONSE_KEYS = frozenset(("generations", "usage", "object", "choices", "candidates"))
_ARGUMENT_GROUPS = ("args", "kwargs", "inputs", "input")
_MAX_ARGUMENTS = 64
_REPR = re.compile(r"[A-Z]\w*\(\w+=|<[\w. <>]{1,200} (?:at 0x[0-9a-f]+|object)>").match
"""An object that its tracer could not encode is not what anybody said."""


def read_prompt(contents: Iterable[Content], *, of_model: bool) -> Prompt | None:
    """From the first record of the input that is whole."""
    flawed = None
    for value, text, cut in contents:
        prompt = None
        if isinstance(value, str):
            prompt = _said([value], form_is_plain=True) if value and (of_model or not _REPR(value)) else None
        elif not of_model:
            prompt = _from_arguments(value)
        elif messages := message_list(value):
            prompt = _from_messages(messages)
        elif isinstance(value, dict) and isinstance(plain := value.get("input"), str):
            prompt = _said([plain])
        if cut:
            flawed = flawed or prompt or Prompt(cut_at=len(text or ""))
            flawed.flaw = "truncated"
        elif prompt is not None:
            return prompt
    return flawed


def _said(texts: list[str], *, form_is_plain: bool = False, attached: bool = False) -> Prompt:
    if not texts or texts[0] in ELIDED:
        return Prompt(flaw="elided" if texts else "no_text")
    flaw: Flaw | None = "fragmented" if attached or len(texts) > 1 else None
    return Prompt("\n".join(texts), "plain" if form_is_plain else "message", flaw=flaw)


def user_words(raw: Value) -> Prompt | None:
    """What a message with the role `user` says, or None if it only carries tool results."""
    if type(raw) is dict and len(raw) == 2 and type(text := raw.get("content")) is str and text:
        return _said([text])
    parts = read_message(raw).parts
    texts = [part.text for part in parts if part.kind == "text"]
    if not texts and any(part.kind == "tool_result" for part in parts):
        return None
    if len(texts) > 1 and texts[0].startswith("For context:"):
        # Google's ADK shows one agent what another did in a message from the user.
        return None
    if not parts:
        return Prompt(flaw="elided")
    return _said(texts, attached=any(part.kind == "attachment" for part in parts))


def _from_messages(messages: list[Value]) -> Prompt:
    said: list[str] = []
    newest = None
    continues = False
    for raw in messages:
        role = role_of(raw)
        if role == "tool":
            continues = True
        elif role == "user":
            words = user_words(raw)
            continues = words is None
            if words is not None:
                newest = words
                said.append(words.text or "")
    if newest is None:
        return Prompt(flaw="no_text", continues=continues)
    said.pop()
    newest.history, newest.earlier, newest.continues = recent_history(said), len(said), continues
    return newest


def _from_arguments(value: Value) -> Prompt | None:
    """The input of an agent or a function: messages, arguments, or arguments of which one is messages."""
    messages = message_list(value)
    values = [] if messages is value or role_of(value) else _argument_values(value)
    arguments = [item for item in values if isinstance(item, str) and item.strip()]
    messages = messages or next(filter(None, map(message_list, values)), None)
    # Messages that end with an answer are only the history.
    if messages and role_of(messages[-1]) != "assistant":
        prompt = _from_messages(messages)
        prompt.arguments = arguments
        return prompt
    return Prompt(form="arguments", arguments=arguments) if arguments else None


def _argument_values(value: Value) -> list[Value]:
    """A function's arguments, whether named, listed, or split into `args` and `kwargs`."""
    groups = [value, *(value.get(key) for key in _ARGUMENT_GROUPS)] if isinstance(value, dict) else [value]
    values: list[Value] = []
    for group in groups:
        if isinstance(group, dict | list):
            values += group.values() if isinstance(group, dict) else group
    return values[:_MAX_ARGUMENTS]


def read_reply(contents: Iterable[Content], *, of_model: bool) -> Reply | None:
    """From the first record of the output that is whole."""
    flawed = None
    for value, text, cut in contents:
        reply = None
        if answer := _plain_answer(value, of_model=of_model):
            reply = _replied([answer])
        elif messages := message_list(value):
            reply = _from_answers(messages, of_model=of_model)
        elif (
            of_model
            and text
            and value
            and not (isinstance(value, dict) and _RAW_RESPONSE_KEYS & value.keys())
        ):
            # A model that was asked for JSON.
            reply = _replied([text])
        if cut:
            flawed = flawed or reply or Reply()
            flawed.flaw = "truncated"
        elif reply is not None:
            return reply
    return flawed


def _plain_answer(value: Value, *, of_model: bool) -> str | None:
    if isinstance(value, dict) and not of_model and not role_of(value):
        value = first_of(value, _ANSWER_KEYS)
    return value if isinstance(value, str) and not _REPR(value) else None


def _replied(texts: list[str], *, calls_tools: bool = False) -> Reply:
    return Reply(flaw="elided") if texts and texts[0] in ELIDED else Reply(texts, calls_tools)


def _from_answers(messages: list[Value], *, of_model: bool) -> Reply | None:
    """A model's messages are rival candidates or the items of one answer. An agent's end with its answer."""
    replies = []
    for raw in messages if of_model else messages[-1:]:
        message = read_message(raw)
        if message.role != "assistant":
            continue
        texts: list[str] = []
        calls_tools = False
        for part in message.parts:
            if part.kind == "tool_result":
                # The tool has run, so what came before was a step and not the answer.
                texts, calls_tools = [], False
            elif part.kind == "tool_call":
                calls_tools = True
            elif part.kind == "text":
                texts.append(part.text)
        if texts or calls_tools:
            replies.append(_replied(texts, calls_tools=calls_tools))
    if not replies:
        return None
    reply = replies[0]
    reply.calls_tools = any(other.calls_tools for other in replies)
    reply.rivals = any(other.parts != reply.parts for other in replies)
    return reply
