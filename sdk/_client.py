"""The client, which makes traces and knows where they go."""

from collections.abc import Mapping
from typing import Any

from spanreel.sdk._delivery import Delivery
from spanreel.sdk._span import gather
from spanreel.sdk._trace import Trace, Turn
from spanreel.sdk._transport import DEFAULT_RETRIES, DEFAULT_TIMEOUT, Transport

_RUN_FIELDS = (
    "trace_id",
    "project_id",
    "name",
    "task_id",
    "task_fingerprint",
    "agent_name",
    "model",
    "session_key",
    "person_id",
)


class ReplayClient:
    """Records runs into a Spanreel server. One client serves any number of threads and needs no closing.

    `base_url` and `api_key` default to `SPANREEL_URL` and `SPANREEL_API_KEY`. `timeout` is the seconds that
    one request may take, retries included.
    """

    def __init__(
        self,
        base_url: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        *,
        api_key: str | None = None,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        transport = Transport(base_url, api_key, timeout, retries)
        self.base_url = transport.base_url
        self._delivery = Delivery(transport)

    def trace(
        self,
        name: str | None = None,
        *,
        trace_id: str | None = None,
        project_id: str | None = None,
        task_id: str | None = None,
        task_fingerprint: str | None = None,
        agent_name: str | None = None,
        model: str | None = None,
        session_key: str | None = None,
        person_id: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Trace:
        """Starts a run, for use in `with` or `async with`. Other keywords become its attributes."""
        given = locals()
        return Trace(self._delivery, {field: given[field] for field in _RUN_FIELDS}, gather(attributes, more))

    def turn(
        self,
        *,
        session_key: str,
        user_text: str,
        person_id: str | None = None,
        number: int | None = None,
        response: str | None = None,
        **more: Any,
    ) -> Turn:
        """Starts a run that is one turn of a session. It takes the keywords of `trace` too."""
        fields = {field: more.pop(field, None) for field in _RUN_FIELDS}
        fields |= {"session_key": session_key, "person_id": person_id}
        turn = Turn(self._delivery, fields, gather(more.pop("attributes", None), more))
        if number is not None:
            turn._root.set({"spanreel.turn.number": number})
        turn._hear(user_text)
        turn.respond(response)
        return turn
