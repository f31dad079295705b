"""The rules on addresses and URLs, as pure functions. Nothing here opens a socket."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanreel.replay.destination import below, check_addresses, check_origin, parse_url
from spanreel.replay.driver import SendFailed


def is_refused(check, *arguments, **options):
    try:
        check(*arguments, **options)
    except SendFailed as failure:
        assert failure.outcome == "destination_refused"
        return True
    return False


@given(st.ip_addresses(network="169.254.0.0/16"))
def test_a_link_local_address_is_refused_in_every_spelling_and_among_others(address):
    spellings = [
        address,
        f"::ffff:{address}",
        f"64:ff9b::{address}",
        IPv6Address(0x2002 << 112 | int(address) << 80),
    ]
    for spelling in spellings:
        assert is_refused(check_addresses, ["192.0.2.1", str(spelling)], plain_credential=False)


@pytest.mark.parametrize(
    ("address", "refused", "with_plain_credential"),
    [
        ("fe80::1", True, True),
        ("fe80::1%eth0", True, True),
        ("fd00:ec2::254", True, True),
        ("224.0.0.1", True, True),
        ("10.0.0.7", False, True),
        ("2001:db8::1", False, True),
        ("2002:7f00:1::", False, True),
        ("127.8.0.1", False, False),
        ("::1", False, False),
        ("::ffff:127.0.0.1", False, False),
    ],
)
def test_a_credential_goes_unencrypted_only_to_loopback(address, refused, with_plain_credential):
    assert is_refused(check_addresses, [address], plain_credential=False) == refused
    assert is_refused(check_addresses, [address], plain_credential=True) == with_plain_credential


@pytest.mark.parametrize(
    ("other", "refused"),
    [
        ("https://AGENT.example:443/rpc?x=1", False),
        ("http://agent.example", True),
        ("http://agent.example:443", True),
        ("https://agent.example:8443", True),
        ("https://agent.example.other.example", True),
    ],
)
def test_an_origin_is_scheme_host_and_port(other, refused):
    assert is_refused(check_origin, parse_url("https://agent.example/a"), parse_url(other)) == refused


@pytest.mark.parametrize(
    "url",
    [
        "",
        "agent.example:80",
        "ftp://h",
        "http://",
        "http://h:0",
        "http://h:99999",
        "http://u:p@h",
        "http://a b",
        "http://h\n/",
    ],
)
def test_only_a_plain_http_url_is_taken(url):
    assert is_refused(parse_url, url)


def test_a_path_goes_under_the_base_and_before_its_query():
    assert below("https://h/v1/?api-version=2#top", "chat") == "https://h/v1/chat?api-version=2"
