"""Reads an A2A agent's card: where to post, in which version, and how it takes a credential."""

from urllib.parse import urljoin, urlsplit

from msgspec import Struct, field

from spanreel.model.values import Value
from spanreel.replay.destination import below
from spanreel.replay.driver import Channel, HeaderName, SendFailed, read_as

_CARD_PATHS = (".well-known/agent-card.json", ".well-known/agent.json")
_JSON_RPC = "JSONRPC"
_SPOKEN = {"1": "1.0", "0": "0.3"}
"""The version that we speak to each major version."""


class Endpoint(Struct, frozen=True):
    url: str
    version: str
    tenant: str | None
    credential_header: str | None


class _Interface(Struct, rename="camel"):
    url: str = ""
    protocol_binding: str = _JSON_RPC
    protocol_version: str = "1.0"
    tenant: str | None = None


class _OlderInterface(Struct):
    url: str = ""
    transport: str = ""


class _Scheme(Struct, rename="camel"):
    type: str | None = None
    location: str | None = None
    older_location: str | None = field(default=None, name="in")
    name: str | None = None
    api_key_security_scheme: _Scheme | None = None

    @property
    def api_key(self) -> _Scheme | None:
        return self.api_key_security_scheme or (self if self.type == "apiKey" else None)


class _Requirement(Struct):
    schemes: dict[str, Value] = {}


class _Card(Struct, rename="camel"):
    supported_interfaces: list[_Interface] | None = None
    url: str | None = None
    preferred_transport: str | None = None
    additional_interfaces: list[_OlderInterface] | None = None
    security_schemes: dict[str, _Scheme] | None = None
    security_requirements: list[_Requirement] | None = None
    security: list[dict[str, Value]] | None = None


def discover(channel: Channel, credential_header: str | None) -> Endpoint:
    card = read_as(_Card, _fetch_card(channel, credential_header), "an A2A agent card")
    offered = [
        (_SPOKEN.get(each.protocol_version.partition(".")[0]), each.url, each.tenant)
        for each in card.supported_interfaces or ()
        if each.protocol_binding.upper() == _JSON_RPC
    ]
    older = [_OlderInterface(card.url or "", card.preferred_transport or _JSON_RPC)]
    older += card.additional_interfaces or ()
    offered += [("0.3", each.url, None) for each in older if each.transport.upper() == _JSON_RPC]
    for wanted in _SPOKEN.values():
        for version, url, tenant in offered:
            if version == wanted and url:
                header = credential_header or _key_header(card)
                return Endpoint(urljoin(channel.url, url), wanted, tenant, header)
    raise SendFailed("protocol_error", "The agent's card offers no JSON-RPC in A2A 1.0 or 0.3. Turn that on.")


def _fetch_card(channel: Channel, credential_header: str | None) -> Value:
    """Cards are meant to be public, so the credential goes only to one that asks for it."""
    names_card = urlsplit(channel.url).path.endswith(".json")
    urls = [channel.url] if names_card else [below(channel.url, path) for path in _CARD_PATHS]
    credential = channel.credential_headers(credential_header)
    headers: dict[str, str] = {}
    while urls:
        try:
            return channel.fetch(urls[0], headers=headers)
        except SendFailed as failure:
            if failure.outcome == "auth_failed" and headers != credential:
                headers = credential
            elif failure.http_status == 404:
                del urls[0]
            else:
                raise
    raise SendFailed(
        "http_error", f"There is no card at {_CARD_PATHS[0]} (HTTP 404). Check the URL and driver."
    )


def _key_header(card: _Card) -> str | None:
    """The header of the first scheme that we can serve, if that is an API key. None means a bearer token."""
    schemes = card.security_schemes or {}
    required = [*(each.schemes for each in card.security_requirements or ()), *(card.security or ())]
    for name in [name for names in required for name in names] or schemes:
        key = schemes.get(name, _Scheme()).api_key
        if key is None:
            return None
        if (key.location or key.older_location) == "header":
            header: str = read_as(HeaderName, key.name, "a card with a valid header name")
            return header
    return None
