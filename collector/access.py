"""Decides who a request comes from. Every listener asks here, so the rules are written once."""

import base64
import hashlib
import ipaddress
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from spanreel.model.access import LOCAL, Caller, KeyScope
from spanreel.model.errors import Forbidden, Unauthenticated
from spanreel.model.settings import Settings

Headers = Mapping[str, str]
"""HTTP headers or gRPC metadata, with lower-case names."""

_NEEDS_KEY = "Make one with `spanreel keys new` and add it under auth.keys."


class Key(Settings, frozen=True):
    name: str
    sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]
    scopes: tuple[KeyScope, ...]
    projects: tuple[str, ...] | None = None


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


class Access:
    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self._callers = {
            key.sha256.lower(): Caller(
                key.name, frozenset(key.scopes), None if key.projects is None else frozenset(key.projects)
            )
            for key in keys
        }
        self.by_digest: Callable[[str], Caller | None] = self._callers.get

    @property
    def has_keys(self) -> bool:
        return bool(self._callers)

    def caller(self, headers: Headers) -> Caller:
        """Raises `Unauthenticated` or `Forbidden` unless the request may be served."""
        if not self.has_keys:
            _require_local(headers)
            return LOCAL
        key = _presented_key(headers.get("authorization", ""))
        if not key:
            raise Unauthenticated("This server needs a key. Send the header `Authorization: Bearer KEY`.")
        caller = self.by_digest(digest(key))
        if caller is None:
            raise Unauthenticated("This key is not one of the server's. Check it, or ask for a new one.")
        return caller


def _presented_key(authorization: str) -> str:
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().partition(":")[2]
        except ValueError:
            return ""
    return ""


def _require_local(headers: Headers) -> None:
    """Listeners are on loopback here, so what is left to keep out is proxies and pages in the browser."""
    if any(name == "forwarded" or name.startswith("x-forwarded-") for name in headers):
        raise Forbidden(f"A request through a proxy needs a key, and this server has none. {_NEEDS_KEY}")
    host = headers.get("host")
    if host is not None and not is_loopback(_hostname(host)):
        raise Forbidden(f"With no keys, only localhost is served, not another host name. {_NEEDS_KEY}")
    origin = headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        raise Forbidden("A page from another origin may not use this server.")
    navigating = headers.get("sec-fetch-mode") == "navigate" and headers.get("sec-fetch-dest") == "document"
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not navigating:
        raise Forbidden("A page from another origin may not use this server.")


def _hostname(host: str) -> str:
    try:
        parts = urlsplit(f"//{host}")
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.netloc == host and "@" not in host else ""
