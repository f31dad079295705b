"""Token counts in every spelling, with one meaning: input includes the cache, output includes reasoning."""

import re

from spanreel.model.facts import Facts, Usage
from spanreel.model.values import Attributes, Value

MAX_TOKENS = 10**12

_OBJECT_KEYS = (
    ("prompt_tokens", "input_tokens", "input", "promptTokens", "inputTokens", "prompt_token_count"),
    (
        "completion_tokens",
        "output_tokens",
        "output",
        "completionTokens",
        "outputTokens",
        "candidates_token_count",
    ),
    (
        *("cached_tokens", "cache_read_input_tokens", "cache_read", "cache_read_tokens"),
        *("input_cached_tokens", "input_cache_read", "cached_content_token_count"),
    ),
    ("cache_creation_input_tokens", "cache_write_tokens", "cache_creation", "input_cache_creation"),
    ("reasoning_tokens", "reasoning", "output_reasoning_tokens", "output_reasoning", "thoughts_token_count"),
    ("total_tokens", "total", "totalTokens", "total_token_count"),
)
"""A usage object's names for input, output, cache reads, cache writes, reasoning and the total."""

_PLACES = {key: place for place, keys in enumerate(_OBJECT_KEYS) for key in keys}

_USAGE_MARKS = ('"usage":', "'usage':", " usage=", '"token_usage": {"c')
_DETAIL = re.compile(
    r"""(cached_tokens|cache_read_input_tokens|cache_write_tokens|cache_creation_input_tokens|reasoning_tokens)"""
    r"""(?:['"]: ?|=)(\d{1,12})\b"""
)


def token_count(value: Value) -> int:
    """Zero for whatever is no believable count."""
    if isinstance(value, str) and len(value) < 24:
        try:
            value = float(value)
        except ValueError:
            return 0
    return int(value) if type(value) in (int, float) and 0 <= value <= MAX_TOKENS else 0


def make_usage(counts: list[int], input_excludes_cache: bool = False) -> Usage | None:
    """Takes counts in the order of `_OBJECT_KEYS`. The emitter decides first, then the total, then size."""
    input_, output, cache_read, cache_write, reasoning, total = counts
    if cached := cache_read + cache_write:
        beyond = total - input_ - output
        totalled_apart = beyond != reasoning and beyond in (cached, cached + reasoning)
        if input_excludes_cache or cached > input_ or totalled_apart:
            input_ += cached
    if reasoning and (reasoning > output or total == input_ + output + reasoning):
        output += reasoning
    return Usage(input_, output, cache_read, cache_write, reasoning) if input_ or output else None


def usage_in_object(usage: Attributes, *, exclusive: bool = False) -> Usage | None:
    """Reads a provider's own usage object. In an `exclusive` one no count includes another."""
    counts = [0, 0, 0, 0, 0, 0]
    for key, value in usage.items():
        for name, count in value.items() if isinstance(value, dict) else ((key, value),):
            if count and name in _PLACES:
                counts[_PLACES[name]] = counts[_PLACES[name]] or token_count(count)
    if exclusive and counts[5] != counts[0] + counts[1]:
        counts[5] = sum(counts[:5])
        return make_usage(counts, input_excludes_cache=True)
    return make_usage(counts)


def add_details(facts: Facts, response: Value) -> None:
    """Fills in cache and reasoning counts that only a raw response has, as JSON or as a Python repr."""
    usage = facts.usage
    if usage is None or not isinstance(response, str):
        return
    # Starting at the last usage object keeps the words of the reply out of it.
    start = max(map(response.rfind, _USAGE_MARKS))
    if start < 0 and not response.startswith("{'"):
        return
    found = {name: int(count) for name, count in _DETAIL.findall(response, max(start, 0))}
    cache_read = usage.cache_read or found.get("cached_tokens") or found.get("cache_read_input_tokens", 0)
    cache_write = (
        usage.cache_write or found.get("cache_write_tokens") or found.get("cache_creation_input_tokens", 0)
    )
    reasoning = usage.reasoning or found.get("reasoning_tokens", 0)
    facts.usage = make_usage([usage.input, usage.output, cache_read, cache_write, reasoning, 0])
