"""Finds the credentials that came with a call, so that not even an echo of one is stored."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote_plus

from spanreel.model.secrets import marker

_CREDENTIAL_NAME = re.compile("auth|key|token|secret|cookie|sig|passw|credential|^code$").search
_PROVIDER_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SHORTEST = 4
_MARKER = marker("credential")


class Credentials:
    def __init__(self, headers: Mapping[str, str], query: str) -> None:
        pairs = [pair.partition("=")[::2] for pair in query.split("&")]
        pairs += [(name, unquote_plus(value)) for name, value in pairs]
        named = [value for name, value in (*headers.items(), *pairs) if _CREDENTIAL_NAME(name.lower())]
        secrets = {piece for value in named for piece in _pieces(value)}
        self._in_errors = _longest_first(secrets | {value for _, value in pairs if len(value) >= 8})
        # Local servers take placeholders such as `ollama` or `anything`, which are ordinary words elsewhere.
        self._in_content = _longest_first(
            {text for text in secrets if len(text) >= 12 or (len(text) >= 8 and re.search(r"\d", text))}
        )

    def from_content(self, text: str) -> str:
        return _masked(text, self._in_content)

    def from_error(self, text: str) -> str:
        """An error may repeat the URL, so any longer value of the query counts."""
        return _masked(text, self._in_errors)


def provider_key(headers: Mapping[str, str]) -> str:
    return "\n".join(headers.get(name, "") for name in _PROVIDER_KEY_HEADERS)


def _pieces(value: str) -> Iterator[str]:
    scheme, _, rest = value.partition(" ")
    if scheme.lower() in ("bearer", "basic", "token"):
        value = rest.strip()
    if scheme.lower() == "basic":
        with suppress(ValueError):
            yield base64.b64decode(value).decode().partition(":")[2]
    yield value
    for item in re.split("[;,] ?", value):
        yield item.partition("=")[2] or item


def _longest_first(secrets: set[str]) -> list[str]:
    return sorted((text for text in secrets if len(text) >= _SHORTEST), key=len, reverse=True)


def _masked(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _MARKER)
    return text
