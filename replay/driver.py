"""What a replay driver must offer, and what it is given.

A plugin is a subclass of `Driver` with a `Config`, named in the entry-point group `spanreel.drivers`. It
speaks one protocol. The channel that it is given keeps the rules on destination, time and size.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Protocol

import msgspec

from spanreel.model.replay import Failure
from spanreel.model.settings import Settings
from spanreel.model.values import Value

HeaderName = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_-]{0,99}\Z")]


class SendFailed(Exception):
    """`detail` says why and what to do, and quotes no content. `document` is the agent's answer, if any."""

    def __init__(
        self, outcome: Failure, detail: str, *, http_status: int | None = None, document: Value = None
    ) -> None:
        super().__init__(detail)
        self.outcome, self.detail, self.http_status, self.document = outcome, detail, http_status, document


class Reply(msgspec.Struct, frozen=True):
    texts: list[str]
    """The text parts of the agent's answer to this message alone."""
    document: Value = None
    """The whole answer, which is stored redacted."""
    conversation: Any = None
    """Whatever the driver needs to continue. It gets this back with the next message."""


class Channel(Protocol):
    """JSON over HTTP to one agent's origin, for one message. Each method raises `SendFailed`."""

    @property
    def url(self) -> str:
        """The agent's base URL."""

    def credential_headers(self, name: str | None = None) -> dict[str, str]:
        """The credential in the header `name`, or else as a bearer token. Empty if the agent has none."""

    def deliver(
        self,
        url: str,
        document: Value,
        *,
        text_at: Sequence[str | int],
        headers: Mapping[str, str] | None = None,
    ) -> Value:
        """Posts the message, at most once. `text_at` is the path to its exact text within `document`."""

    def fetch(self, url: str, document: Value = None, *, headers: Mapping[str, str] | None = None) -> Value:
        """Any other request, such as discovery or polling: a POST with a document, and a GET without."""

    def pause(self, seconds: float) -> None:
        """Waits, unless the send's time runs out first."""


class Driver(ABC):
    Config: ClassVar[type[Settings]] = Settings
    """The type of an agent's `driver_config`."""

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def send(self, channel: Channel, text: str, conversation: Any) -> Reply:
        """Delivers one message and waits for the whole reply. A `conversation` of None opens a fresh one."""


def read_as[T](shape: type[T], document: Value, what: str) -> T:
    """An agent's answer as a typed record, or else a protocol error that names the place and no content."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        _, found, place = str(error).rpartition(" - at ")
        raise SendFailed(
            "protocol_error",
            f"The agent's answer is not {what}{f' (at {place})' if found else ''}. Check its URL and driver.",
            document=document,
        ) from None
