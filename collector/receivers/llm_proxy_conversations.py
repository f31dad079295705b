"""Decides which run and session a proxied call belongs to.

A request repeats the answer that it follows, or names its id. So each answer is remembered under digests of
what a sequel would show, and an opening message follows nothing and always starts a conversation.
"""

import re
import secrets
from collections import OrderedDict
from collections.abc import Iterable
from hashlib import blake2b

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spanreel.collector.receivers.llm_proxy_credentials import provider_key
from spanreel.collector.receivers.llm_proxy_reading import ProxiedCall
from spanreel.proto.model_api import Message, Part

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?:-.*)?"
).fullmatch
_RETRY_NS = 10 * 60 * 10**9
_DISTINCTIVE_TEXT = 200
_DISTINCTIVE_ID = 16
_MOST_ALIKE = 512
_LINK_BYTES = 1536
"""What a remembered call costs, apart from its tool calls."""


class Turn(Struct, frozen=True, kw_only=True):
    """The run that a call belongs to."""

    run_id: str
    parent_id: str
    """The run's root, or the caller's own span if `joined`."""
    joined: bool
    """The caller's `traceparent` names the run."""
    start_ns: int
    session_key: str
    """Used where the caller names none."""
    number: int | None
    """Its place in the conversation, where that is known."""


class Link(Struct, kw_only=True, eq=False):
    """What is remembered of a call. Apart from tool calls that await results, it holds no content."""

    turn: Turn
    span_id: str
    end_ns: int
    connection: tuple[str, str]
    awaits: bool = False
    """The turn is not over."""
    ended_run: bool = False
    tool_calls: list[Part] = []
    follows: Link | None = None
    """Kept only for a failed call, whose retry follows the same answer."""
    continued: bool = False
    has_double: bool = False
    """Another conversation has been the same so far, to the letter."""


class Placement(Struct, kw_only=True):
    link: Link
    asked_by: Link | None
    """The call that asked for the tools whose results this one brings."""
    tool_calls: list[Part]
    tool_results: list[Part]
    reopens: bool
    """The run was taken to be over, and goes on after all."""


class Conversations:
    """For one thread, which gives it calls in the order in which they ended."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._held_bytes = max_bytes, 0
        self._by_key: dict[bytes, list[Link]] = {}
        self._by_age: OrderedDict[Link, tuple[list[bytes], int]] = OrderedDict()
        self._salt = secrets.token_bytes(16)

    def place(self, call: ProxiedCall) -> Placement:
        capture, request = call.capture, call.request
        keys = _Keys(call, self._salt)
        failed = self._failed_attempt(call, keys)
        earlier, sequel = _split(request.messages)
        before = failed.follows if failed else self._answer_before(call, keys, earlier)
        results = [part for message in sequel for part in message.parts_of("tool_call_response")]
        same_turn = bool(results) or not any(message.role == "user" for message in sequel)
        last = failed or (before if same_turn else None)

        link = Link(
            turn=_turn(call, last, before, opening=not earlier),
            span_id=secrets.token_hex(8),
            end_ns=capture.end_ns,
            connection=capture.connection,
        )
        if before:
            before.continued = before.continued or call.failure is None
        if call.failure:
            link.follows, link.ended_run = before, True
            self._remember(link, [keys.retry()])
        else:
            self._remember_answer(link, call, keys)
        shown = earlier[-1].parts_of("tool_call") if earlier else []
        return Placement(
            link=link,
            asked_by=before,
            tool_calls=shown + (before.tool_calls if before else []),
            tool_results=[] if failed else results,
            reopens=last is not None and last.ended_run and last.turn is link.turn,
        )

    def _failed_attempt(self, call: ProxiedCall, keys: _Keys) -> Link | None:
        """The failed call that this one repeats byte for byte. Each has one retry."""
        start_ns = call.capture.start_ns
        attempts = [
            link
            for link in self._by_key.get(keys.retry(), ())
            if not link.continued and (link.follows or start_ns - link.end_ns < _RETRY_NS)
        ]
        attempt = _likeliest(attempts, call)
        if attempt:
            attempt.continued = True
        return attempt

    def _answer_before(self, call: ProxiedCall, keys: _Keys, earlier: list[Message]) -> Link | None:
        if response_id := call.request.previous_response_id:
            return _likeliest(self._by_key.get(keys.response(response_id), []), call)
        if conversation_id := call.request.conversation_id:
            return next(reversed(self._by_key.get(keys.conversation(conversation_id), [])), None)
        if not earlier:
            return None
        exact, *loose = keys.history(earlier)
        if links := self._by_key.get(exact):
            # With every one continued, this is a branch: of that conversation, if there is only one.
            unique = links[0] if not links[0].has_double else None
            return _likeliest([link for link in links if not link.continued], call) or unique
        for key in loose:
            links = [link for link in self._by_key.get(key, ()) if not link.continued]
            if len(links) == 1:
                return links[0]
        return None

    def _remember_answer(self, link: Link, call: ProxiedCall, keys: _Keys) -> None:
        request, response = call.request, call.response
        calls = response.choices[0].parts_of("tool_call") if response.choices else []
        link.awaits = response.paused or (bool(calls) and not request.forces_tool)
        link.ended_run = not link.awaits
        found = [keys.response(response.id)] if response.id else []
        if request.conversation_id:
            found.append(keys.conversation(request.conversation_id))
        if call.capture.api.name == "responses":
            # Its next request may bring the results alone.
            link.tool_calls = calls
        for choice in response.choices:
            exact, *loose = keys.history(_joined([*request.messages, choice]))
            for double in self._by_key.get(exact, ()):
                if double.turn.session_key != link.turn.session_key:
                    double.has_double = link.has_double = True
            found += [exact, *loose]
        self._remember(link, list(dict.fromkeys(found)))

    def _remember(self, link: Link, keys: list[bytes]) -> None:
        for key in keys:
            alike = self._by_key.setdefault(key, [])
            alike.append(link)
            del alike[:-_MOST_ALIKE]
        kept = [link.tool_calls, link.follows.tool_calls if link.follows else []]
        size = _LINK_BYTES + 128 * len(keys) + len(msgspec.json.encode(kept))
        self._by_age[link] = keys, size
        self._held_bytes += size
        while self._held_bytes > self._max_bytes:
            oldest, (its_keys, its_size) = self._by_age.popitem(last=False)
            self._held_bytes -= its_size
            for key in its_keys:
                if rest := [each for each in self._by_key.pop(key, ()) if each is not oldest]:
                    self._by_key[key] = rest


class _Keys:
    """Digests that never match across projects, named sessions or people."""

    def __init__(self, call: ProxiedCall, salt: bytes) -> None:
        capture = self._capture = call.capture
        person = capture.person_id or call.request.user
        self._owner = [salt, capture.project_id, capture.session_key, person]
        # Words are no proof of who is speaking, so where nobody is named, the provider's key must agree too.
        self._speaker = "" if person or capture.session_key else provider_key(capture.headers)
        body = blake2b()
        for piece in capture.request:
            body.update(piece)
        self._body = body.digest()

    def retry(self) -> bytes:
        return self._digest("retry", self._speaker, self._capture.upstream.name, self._body)

    def response(self, response_id: str) -> bytes:
        return self._digest("response", response_id)

    def conversation(self, conversation_id: str) -> bytes:
        return self._digest("conversation", conversation_id)

    def history(self, messages: list[Message]) -> list[bytes]:
        """For messages that end in an answer: the exact digest, then those that survive a trimmed history.

        Clients rewrite system prompts, reasoning and old tool traffic between calls, so those are left out.
        """
        *before, answer = messages
        said = [
            (message.role, message.text.strip())
            for message in before
            if message.role == "user" or (message.role == "assistant" and not message.parts_of("tool_call"))
        ]
        calls = [(part["id"], part["name"]) for part in answer.parts_of("tool_call")]
        reply = calls or answer.text.strip()
        keys = [self._digest("whole", self._speaker, said, reply)]
        if any(len(call_id) >= _DISTINCTIVE_ID for call_id, _ in calls):
            return [*keys, self._digest("calls", calls)]
        if said:
            keys.append(self._digest("exchange", self._speaker, said[-1], reply))
        if not calls and len(reply) >= _DISTINCTIVE_TEXT:
            keys.append(self._digest("reply", self._speaker, reply))
        return keys

    def _digest(self, *fields: object) -> bytes:
        return blake2b(msgspec.msgpack.encode([self._owner, fields]), digest_size=16).digest()


def _joined(messages: Iterable[Message]) -> list[Message]:
    """An answer continues the assistant's message that a request ends in."""
    joined: list[Message] = []
    for message in messages:
        if joined and message.role == joined[-1].role == "assistant":
            joined[-1].parts += message.parts
        else:
            joined.append(replace(message, parts=list(message.parts)))
    return joined


def _split(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The history up to the model's last answer, and what is new since."""
    messages = _joined(messages)
    if messages and messages[-1].role == "assistant" and not messages[-1].parts_of("server_tool_call"):
        # These are words put in the model's mouth. A paused answer that is sent back has used a hosted tool.
        messages.pop()
    end = max((at for at, message in enumerate(messages, 1) if message.role == "assistant"), default=0)
    return messages[:end], messages[end:]


def _likeliest(links: list[Link], call: ProxiedCall) -> Link | None:
    """Their content is the same, so only the connection and the time can tell them apart."""
    connection = call.capture.connection
    return max(links, key=lambda link: (link.connection == connection, link.end_ns), default=None)


def _turn(call: ProxiedCall, last: Link | None, before: Link | None, *, opening: bool) -> Turn:
    """`last` is the previous call of the same turn, and `before` is the answer that this call follows."""
    capture, request = call.capture, call.request
    parent = _TRACEPARENT(capture.headers.get("traceparent", "").lower())
    if last and not parent:
        return last.turn
    known, number = last or before, None
    if known:
        number = known.turn.number and known.turn.number + (last is None)
    elif request.previous_response_id:
        # The provider holds turns that were not seen here, so a replay must not take this for the first.
        number = None if capture.session_key else 2
    elif opening and not request.conversation_id:
        number = 1
    return Turn(
        run_id=parent[1] if parent else secrets.token_hex(16),
        parent_id=parent[2] if parent else secrets.token_hex(8),
        joined=bool(parent),
        start_ns=capture.start_ns,
        session_key=known.turn.session_key if known else f"proxy-{secrets.token_hex(8)}",
        number=number,
    )
