"""A replay driver for an agent that takes `{"thread", "text"}` and answers `{"answer"}`."""

import uuid

from msgspec import Struct

from spanreel.model.settings import Settings
from spanreel.replay.driver import Channel, Driver, Reply, read_as


class Answer(Struct):
    answer: str


class WebhookDriver(Driver):
    class Config(Settings, frozen=True):
        language: str = "en"

    def send(self, channel: Channel, text: str, conversation: str | None) -> Reply:
        thread = conversation or str(uuid.uuid4())
        document = channel.deliver(
            channel.url,
            {"thread": thread, "text": text, "language": self.config.language},
            text_at=["text"],
            headers=channel.credential_headers("X-Webhook-Key"),
        )
        return Reply([read_as(Answer, document, "a webhook's answer").answer], document, thread)
