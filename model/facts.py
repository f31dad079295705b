"""The narrow facts that are read once from each record. A run's summary depends on nothing else."""

from typing import Literal

from msgspec import Struct

Role = Literal["other", "agent", "llm", "tool"]

PICOS_PER_MICRO = 1_000_000


class Usage(Struct, frozen=True, gc=False, omit_defaults=True):
    """Token counts. Input includes both cache counts, and output includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Facts(Struct, gc=False, omit_defaults=True):
    """What conventions, `tagging` and `cost` found in one span, loose event or declaration."""

    role: Role = "other"
    provider: str | None = None
    model: str | None = None
    """The model that answered."""
    request_model: str | None = None
    response_id: str | None = None
    usage: Usage | None = None
    tool_name: str | None = None
    session_key: str | None = None
    person_id: str | None = None
    cost_picos: int | None = None
    """The price of `usage` in millionths of a micro-unit, so that fractions add up. None is unpriced."""


def to_micros(picos: int) -> int:
    """Rounds a total, half up. Round once, after adding."""
    return (picos + PICOS_PER_MICRO // 2) // PICOS_PER_MICRO
