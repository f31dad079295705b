"""Takes the secrets out of texts, values and batches. The server and the SDK share it."""

import hmac
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cache, partial
from operator import attrgetter, setitem
from typing import Any

from msgspec import Struct

from spanreel.model.batch import Batch, Record, Resource, Span
from spanreel.model.effort import Effort
from spanreel.model.errors import ConfigError
from spanreel.model.secret_finder import HASH, HASH_PREFIX, Identities, SecretFinder
from spanreel.model.secrets import (
    EMAIL,
    PHONE,
    RULES,
    SCHEMA_KEYS,
    SENSITIVE_KEY,
    Name,
    marker,
    sensitive,
    words_of,
)
from spanreel.model.streams import rewrite_streams
from spanreel.model.values import Value, from_bytes, unwrap

_RECORD_IDS = frozenset(("run_id", "id", "parent_id", "span_id", "copy_of"))
_ID_FIELDS = _RECORD_IDS | {
    *(
        "project_id",
        "session_key",
        "person_id",
        "source_session_id",
        "task_id",
        "task_fingerprint",
        "response_id",
    )
}
"""A marker in one of these would merge records, runs or people, so they get a hash."""

_SHARED_FIELDS = ("resource", "scope")
_OTLP_ID = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}")
_IDENTITY_NAMES = (
    r"(?:^|_)(?:id|(?:end)?user|person|session|conversation|thread)(?:_?(?:id|key|name|email))?$"
)
_FLAG_OR_HEADER = re.compile(r"(?i)(--[a-z-]{1,60})|(?:[a-z]{1,20}-){1,4}[a-z]{1,20}|authorization|cookie")

Put = Callable[[Any], None]


def keyed_hash(key: bytes, text: str) -> str:
    """A hash is its own hash, so that exports can be imported again."""
    if re.fullmatch(HASH, text):
        return text
    return HASH_PREFIX + hmac.digest(key, _bytes(text), "sha256")[:16].hex()


class Redactor:
    """Safe to share between threads.

    patterns: RE2 patterns by rule name. A group named `secret` narrows the mask to that part.
    allow: RE2 patterns. What one of them matches in full is never masked.
    keep: names of attributes and fields to leave as they are. The SDK names those that hold a session or
        person id, which the server hashes with its own key.
    identity_names: more attributes that hold such an id, for `batch`.
    hint: an RE2 pattern over a record's JSON, which also brings that record before `batch`'s `inspect`.
    """

    def __init__(
        self,
        *,
        email: bool = False,
        phone: bool = False,
        patterns: Mapping[str, str] | None = None,
        allow: Sequence[str] = (),
        disable: Collection[str] = (),
        keep: Iterable[str] = (),
        hash_key: bytes = b"",
        identity_names: Iterable[str] = (),
        hint: str | None = None,
    ) -> None:
        if unknown := set(disable) - {rule.name for rule in RULES}:
            known = ", ".join(sorted({rule.name for rule in RULES}))
            raise ConfigError(f"disable: unknown rule {min(unknown)!r}. Choose from: {known}.")
        rules = [rule for rule in RULES if rule.name not in disable] + [EMAIL] * email + [PHONE] * phone
        self.hash_key = hash_key
        self.keep = frozenset(keep)
        self.finder = SecretFinder(rules, patterns or {}, allow, self.keep, hint)
        last_parts = filter(None, (words_of(name.rpartition(".")[2]) for name in identity_names))
        self._identity_names = re.compile("|".join([_IDENTITY_NAMES, *(f"{part}$" for part in last_parts)]))

    def text(self, text: str) -> str:
        return _Pass(self).text(text)

    def value(self, value: Value) -> Value:
        """The value itself if it is clean, else a redacted copy."""
        if not self.finder.suspects([value]):
            return value
        result, work = [value], _Pass(self)
        work.add(partial(setitem, result, 0), value, None)
        work.finish()
        return result[0]

    def identity(self, identity: str) -> str:
        """An id as it is stored: a keyed hash if it holds a secret, else itself."""
        return identity if self.text(identity) == identity else keyed_hash(self.hash_key, identity)

    def batch(self, batch: Batch, inspect: Callable[[Record], Iterable[str]] | None = None) -> Counter[str]:
        """Redacts in place, and returns the number of masks by rule.

        `inspect` sees each record that may hold a secret or matches the hint, before it is redacted. It may
        change the record, and returns its session and person ids.
        """
        work = _Pass(self)
        for span in batch.spans:
            if len(span.events) > 1:
                rewrite_streams(span.events, work.text)
        records: list[Record] = []
        rows: list[Any] = []
        for name in batch.__struct_fields__:
            if of_one_type := getattr(batch, name):
                records += of_one_type
                rows += map(_own_fields(of_one_type[0].__struct_fields__), of_one_type)
        sharing: list[Any] = [*batch.spans, *batch.events]
        parts = [part for name in _SHARED_FIELDS for part in map(attrgetter(name), sharing)]
        shared = list(dict(zip(map(id, parts), parts, strict=True)).values())
        hits = self.finder.suspects(rows + shared)
        if not hits:
            return work.counts

        def identities(record: Record) -> Identities | None:
            stored = {
                _bytes(each): _bytes(work.identity(each)) for each in (inspect(record) if inspect else ())
            }
            return Identities(stored, self._identity_names) if stored else None

        copies = {}
        for hit in hits:
            if hit < len(records):
                work.add_fields(records[hit], identities(records[hit]))
                continue
            # Other batches may share the part too, so it is replaced and not changed.
            part = shared[hit - len(records)]
            new = copies[id(part)] = copy(part)
            alone = Span("", "", "", None, "", 0, None, resource=new) if isinstance(new, Resource) else None
            work.add_fields(new, identities(alone) if alone else None)
        for record in sharing if copies else ():
            record.resource = copies.get(id(record.resource), record.resource)
            record.scope = copies.get(id(record.scope), record.scope)
        return work.finish()


@cache
def _own_fields(names: tuple[str, ...]) -> Callable[[Any], Any]:
    """Reads all that a record does not share with others, and that can hold text."""
    fields = [name for name in names if name not in _SHARED_FIELDS]
    return attrgetter(
        *(name for name in fields if not name.endswith("_ns") and not name.startswith("dropped_"))
    )


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class _Pass:
    """Gathers the strings of suspect records, so that one more scan tells which of them to mask."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._finder = redactor.finder
        self.counts: Counter[str] = Counter()
        self._texts: list[tuple[Put, str, str, Identities | None]] = []
        self._ids: list[tuple[Put, str]] = []
        self._objects: list[dict[str, Value]] = []
        self.identity = cache(redactor.identity)
        self._effort = Effort()

    def text(self, text: str) -> str:
        return self.masked(text, "") if self._finder.suspects([text]) else text

    def masked(self, text: str, name: str, identities: Identities | None = None) -> str:
        masked = self._finder.mask(_bytes(text), name, self.counts, self._effort, identities)
        return masked.decode(errors="surrogatepass")

    def add_fields(self, struct: Struct, identities: Identities | None) -> None:
        for name in struct.__struct_fields__:
            value = getattr(struct, name)
            if not value or isinstance(value, int | float) or name in _SHARED_FIELDS:
                continue
            if name in _ID_FIELDS:
                # A few random span ids are all digits and would pass for card numbers.
                is_otlp_id = name in _RECORD_IDS and _OTLP_ID.fullmatch(value)
                if not is_otlp_id and name not in self._redactor.keep:
                    self._ids.append((partial(setattr, struct, name), value))
            elif isinstance(value, Struct):
                self.add_fields(value, identities)
            elif isinstance(value, list) and isinstance(value[0], Struct):
                for item in value:
                    self.add_fields(item, identities)
            else:
                self.add(partial(setattr, struct, name), value, identities)

    def add(self, put: Put, value: Value, identities: Identities | None) -> None:
        """Hands `put` a copy of the value, whose strings `finish` will redact."""
        stack: list[tuple[Put, Value, str, Name | None]] = [(put, value, "", None)]
        while stack:
            put, value, name, secret = stack.pop()
            if name in self._redactor.keep:
                continue
            if isinstance(value, dict) and isinstance(data := unwrap(value), bytes):
                if secret and self._is_secret(secret, data):
                    put(from_bytes(marker(SENSITIVE_KEY).encode()))
                elif (masked := self._finder.mask(data, name, self.counts, self._effort)) != data:
                    put(from_bytes(masked))
            elif isinstance(value, dict):
                put(members := dict(value))
                self._objects.append(members)
                if secret and (not secret.covers_objects or any(key in value for key in SCHEMA_KEYS)):
                    secret = None
                labelled = _labelled(members)
                stack += [
                    (partial(setitem, members, key), item, key, secret or labelled.get(key) or sensitive(key))
                    for key, item in members.items()
                ]
            elif isinstance(value, list | tuple):
                put(items := list(value))
                stack += [
                    (partial(setitem, items, index), item, name, secret or _announced(items, index))
                    for index, item in enumerate(items)
                ]
            elif value is not None and not isinstance(value, bool):
                self._add_scalar(put, value, name, secret, identities)

    def _add_scalar(
        self, put: Put, value: Value, name: str, secret: Name | None, identities: Identities | None
    ) -> None:
        data = _bytes(str(value)) if secret or identities else b""
        if identities and (stored := identities.at(name, data)):
            if stored != data:
                put(stored.decode())
                self.counts["identity"] += 1
        elif secret and self._is_secret(secret, data):
            put(marker(SENSITIVE_KEY))
        elif isinstance(value, str):
            self._texts.append((put, value, name, identities))

    def _is_secret(self, secret: Name, data: bytes) -> bool:
        found = secret.check(data) and not self._finder.allows(data)
        self.counts[SENSITIVE_KEY] += found
        return found

    def finish(self) -> Counter[str]:
        keys = {key for members in self._objects for key in members}
        strings = list({*(slot[1] for slot in self._texts), *(slot[1] for slot in self._ids), *keys})
        suspect = {strings[index] for index in self._finder.suspects(strings)}
        for put, text, name, identities in self._texts:
            if text in suspect:
                put(self.masked(text, name, identities))
        for put, text in self._ids:
            if text in suspect and (stored := self.identity(text)) != text:
                put(stored)
                self.counts["identity"] += 1
        if suspect_keys := suspect & keys:
            for members in self._objects:
                if not suspect_keys.isdisjoint(members):
                    self._rename(members, suspect_keys)
        return +self.counts

    def _rename(self, members: dict[str, Value], suspect: set[str]) -> None:
        """Masks keys, and numbers those that would otherwise become one."""
        items, taken, copies = list(members.items()), set(members), Counter[str]()
        members.clear()
        for key, value in items:
            new = masked = self.masked(key, "") if key in suspect else key
            while new != key and new in taken:
                copies[masked] += 1
                new = f"{masked} ({copies[masked] + 1})"
            taken.add(new)
            members[new] = value


def _labelled(members: dict[str, Value]) -> dict[str, Name]:
    """For pairs such as `env.0.name` and `env.0.value`: the keys whose sibling names a secret."""
    found = {}
    for key, label in members.items():
        if (
            key[-4:].lower().endswith(("key", "name"))
            and isinstance(label, str)
            and (secret := sensitive(label))
        ):
            stem = key[: -3 if key[-1] in "yY" else -4]
            found[f"{stem}value"] = found[f"{stem}Value"] = Name(secret.words, secret.check, True)
    return found


def _announced(items: list[Value], index: int) -> Name | None:
    """For `["--password", "…"]` in a command line, and `["x-api-key", "…"]` among headers."""
    label = items[index - 1] if index else None
    match = _FLAG_OR_HEADER.fullmatch(label) if isinstance(label, str) else None
    return sensitive(match[0]) if match and (match[1] or len(items) == 2) else None
