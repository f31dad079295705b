"""Reads a run as steps that can be compared: what each span did, without ids and times."""

import re
from functools import lru_cache

import msgspec
from msgspec import Struct

from spanreel.model.batch import Batch, Span
from spanreel.model.tree import walk, with_generated_root
from spanreel.model.values import Attributes, Value

ASPECTS = ("status", "tool", "arguments", "result", "model", "input", "output")

_SHORT_TEXT = 200
_DIFFERS_EVERY_RUN = re.compile(
    r"(?i)(?:^|[._])(?:id|uuid|pid|tokens|usage|cost|time|timestamp|duration|latency|elapsed|at|ns|ms)(?:$|\.)"
)


class Step(Struct, gc=False):
    span_id: str
    name: str
    start_ns: int
    duration_ms: int
    depth: int
    role: str
    status: str
    tool: str | None
    model: str | None
    arguments: str | None = None
    result: str | None = None
    input: str | None = None
    output: str | None = None
    traits: bytes = b""
    label: str = ""
    """Its name and occurrence in running order, such as `tool.call#2`."""

    @property
    def family(self) -> str:
        return self.role if self.role in ("llm", "tool") else f" {self.name}"


def steps_of(records: Batch, *, content: bool) -> list[Step]:
    """In the order of the span tree, which parallel branches can't interleave."""
    steps = []
    for span, depth in walk(with_generated_root(records).spans):
        facts = span.facts
        step = Step(
            span.id,
            span.name,
            span.start_ns,
            (span.duration_ns or 0) // 1_000_000,
            depth,
            facts.role,
            "ok" if span.status == "unset" else span.status,
            facts.tool_name,
            facts.model or facts.request_model,
        )
        steps.append(step)
    seen: dict[str, int] = {}
    for step in sorted(steps, key=lambda step: step.start_ns):
        seen[step.name] = occurrence = seen.get(step.name, 0) + 1
        step.label = f"{step.name}#{occurrence}"
    return steps
