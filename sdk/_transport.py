"""Posts to a Spanreel server, with retries inside one time limit."""

import ipaddress
import json
import os
import time
from functools import cached_property
from urllib.parse import urlsplit

lazy import httpx2

from spanreel.model.errors import ConfigError

DEFAULT_URL = "http://127.0.0.1:8787"
DEFAULT_TIMEOUT = 10.0
DEFAULT_RETRIES = 3

_RETRIED_STATUSES = (429, 502, 503, 504)
_FIRST_PAUSE = 0.1


class NotDelivered(Exception):
    """The server did not take a request. `status` is None when it never answered."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class Transport:
    def __init__(self, base_url: str | None, api_key: str | None, timeout: float, retries: int) -> None:
        self.base_url = (base_url or os.environ.get("SPANREEL_URL") or DEFAULT_URL).strip().rstrip("/")
        self._api_key = (api_key or os.environ.get("SPANREEL_API_KEY") or "").strip()
        if not (isinstance(timeout, int | float) and 0 < timeout < float("inf")):
            raise ConfigError("timeout must be a finite number of seconds above zero.")
        self._timeout = timeout
        self._retries = retries

    def post(self, path: str, body: bytes, headers: dict[str, str]) -> bytes:
        """The body of a successful answer. Raises `NotDelivered`, whose message holds no secret."""

        if self._api_key:
            headers = {**headers, "Authorization": f"Bearer {self._api_key}"}
        deadline = time.monotonic() + self._timeout
        attempt = 0
        while True:
            pause = _FIRST_PAUSE * 2**attempt
            try:
                answer, content = self._exchange(path, body, headers, deadline)
            except httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError, ValueError:
                # The library's own message would quote the URL or the key.
                raise NotDelivered(
                    f"the URL or the API key is malformed. The URL should look like {DEFAULT_URL}"
                ) from None
            except httpx2.TransportError as error:
                failure = NotDelivered(
                    f"no answer from {self._address()} ({type(error).__name__}: {error}). "
                    "Start `spanreel serve`, or set SPANREEL_URL"
                )
            else:
                if answer.is_success:
                    return content
                status = answer.status_code
                reason = _reason(content) or f" {answer.reason_phrase}"
                failure = NotDelivered(f"{self._address()} answered {status}{reason}", status)
                if status not in _RETRIED_STATUSES:
                    raise failure
                if (wait := answer.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, float(wait))
            attempt += 1
            if attempt > self._retries or time.monotonic() + pause >= deadline:
                raise failure
            time.sleep(pause)

    def _exchange(
        self, path: str, body: bytes, headers: dict[str, str], deadline: float
    ) -> tuple[httpx2.Response, bytes]:
        """The library's timeout starts anew with each read, so an answer that trickles would never end."""

        url, left, pieces = self.base_url + path, max(deadline - time.monotonic(), 0.001), []
        with self._http.stream("POST", url, content=body, headers=headers, timeout=left) as answer:
            for piece in answer.iter_bytes():
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("timed out")
                pieces.append(piece)
        return answer, b"".join(pieces)

    @cached_property
    def _http(self) -> httpx2.Client:

        # With no idle connection there is nothing to close, and nothing for a forked child to share.
        limits = httpx2.Limits(max_keepalive_connections=0)
        # HTTP_PROXY is meant for the outside world, and must not be handed traces bound for this machine.
        proxied = not _is_loopback(urlsplit(self.base_url).hostname or "")
        return httpx2.Client(
            limits=limits, transport=None if proxied else httpx2.HTTPTransport(limits=limits)
        )

    def _address(self) -> str:
        return urlsplit(self.base_url).netloc.rpartition("@")[2]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _reason(content: bytes) -> str:
    try:
        return f": {json.loads(content)['error']['message']}".removesuffix(".")
    except ValueError, LookupError, TypeError:
        return ""
