"""A quick reading of plain text conversations in the current GenAI shape, which is most traffic.

It decodes only roles and text. On anything else it gives None, and `exchange` reads the messages in full.
"""

import msgspec
from msgspec import Struct

from spanreel.model.conventions.exchange import ELIDED
from spanreel.model.facts import Prompt, Reply, recent_history
from spanreel.model.values import Value


class _Part(Struct, gc=False):
    type: str
    content: str | None = None


class _Message(Struct, gc=False):
    role: str
    parts: list[_Part]


_decode = msgspec.json.Decoder(list[_Message]).decode


def _messages(text: Value) -> list[_Message]:
    try:
        return _decode(text)
    except ValueError, TypeError, RecursionError:
        return []


def quick_prompt(text: Value, *, of_model: bool) -> Prompt | None:
    said, continues, role = [], False, None
    for message in _messages(text):
        role = message.role
        if role == "user":
            if len(message.parts) != 1:
                return None
            part = message.parts[0]
            continues = part.type == "tool_call_response"
            if not continues:
                if part.type != "text" or not part.content:
                    return None
                said.append(part.content)
        elif role == "tool":
            continues = True
        elif role != "assistant" and role != "system":
            return None
    if not said or (role == "assistant" and not of_model) or (words := said.pop()) in ELIDED:
        return None
    return Prompt(words, history=said and recent_history(said), earlier=len(said), continues=continues)


def quick_reply(text: Value) -> Reply | None:
    messages = _messages(text)
    if len(messages) != 1 or messages[0].role != "assistant" or len(messages[0].parts) != 1:
        return None
    part = messages[0].parts[0]
    if part.type == "text" and part.content and part.content not in ELIDED:
        return Reply([part.content])
    return Reply([], True) if part.type == "tool_call" else None


def adds_no_user_message(earlier: Value, later: Value) -> bool:
    """Whether one JSON list of messages is another with more appended, none of them a user's."""
    if type(earlier) is not str or type(later) is not str or not earlier.endswith("}]"):
        return False
    return later.startswith(earlier[:-1]) and later.find('"user"', len(earlier)) < 0
