"""What a provider's raw response adds to a model span, found without parsing the whole response."""

import re

from spanreel.model.conventions.usage import add_details
from spanreel.model.facts import Facts
from spanreel.model.values import Value

_LEADING_ID = re.compile(r'\{\s*"id": ?"((?:chatcmpl|resp|msg|gen|cmpl)[-_][\w-]{1,200})"')


def add_response_details(facts: Facts, response: Value) -> None:
    if facts.role != "llm" or not isinstance(response, str):
        return
    if facts.response_id is None and (found := _LEADING_ID.match(response)):
        facts.response_id = found[1]
    add_details(facts, response)
