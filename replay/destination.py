"""Where a message may go. These rules are pure: they resolve no name and open no connection."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from httpx2 import URL, InvalidURL

from spanreel.replay.driver import SendFailed

_METADATA_SERVICES = frozenset(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))
"""Clouds that keep theirs outside the link-local ranges."""

_NAT64 = IPv6Network("64:ff9b::/96")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_url(text: str) -> URL:
    try:
        url = URL(text)
        valid = url.scheme in _DEFAULT_PORTS and url.host and b"%" not in url.raw_host
    except InvalidURL, UnicodeError:
        valid = False
    if not valid or not 0 < port_of(url) < 65536:
        raise _refused("The URL is not valid. Write http(s)://HOST[:PORT][/PATH].")
    if url.userinfo:
        raise _refused("The URL holds a user name or password. Give the secret as the credential.")
    return url


def port_of(url: URL) -> int:
    return _DEFAULT_PORTS[url.scheme] if url.port is None else url.port


def origin_of(url: URL) -> str:
    host = url.raw_host.decode()
    return f"{url.scheme}://{f'[{host}]' if ':' in host else host}:{port_of(url)}"


def below(base: str, path: str) -> str:
    """`path` under a base URL, which keeps its query."""
    before, mark, query = base.partition("#")[0].partition("?")
    return f"{before.rstrip('/')}/{path}{mark}{query}"


def check_origin(registered: URL, url: URL) -> None:
    if origin_of(url) != origin_of(registered):
        raise _refused(
            f"The agent points to {origin_of(url)[:300]}, but was registered at {origin_of(registered)}. "
            "Make the two agree."
        )


def check_addresses(addresses: Sequence[str], *, plain_credential: bool) -> None:
    """Takes all that a host resolved to. `plain_credential` is one that would go unencrypted unasked."""
    for address in map(ip_address, addresses):
        if any(a.is_link_local or a.is_multicast or a in _METADATA_SERVICES for a in _reached(address)):
            raise _refused(
                "The agent's address is link-local, multicast or a cloud's metadata service. Use another."
            )
        mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
        if plain_credential and not (mapped or address).is_loopback:
            raise plain_credential_refused()


def plain_credential_refused() -> SendFailed:
    return _refused(
        "The credential would leave this machine unencrypted. Use https, or set allow_plain_http."
    )


def _reached(address: IPv4Address | IPv6Address) -> list[IPv4Address | IPv6Address]:
    """An IPv6 address may stand for an IPv4 one."""
    if isinstance(address, IPv4Address):
        return [address]
    translated = IPv4Address(address.packed[12:]) if address in _NAT64 else None
    return [each for each in (address, address.ipv4_mapped, address.sixtofour, translated) if each]


def _refused(detail: str) -> SendFailed:
    return SendFailed("destination_refused", detail)
