"""Prices a model call, from a price file or from the prices that genai-prices bundles."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

lazy from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
lazy from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from spanreel.model.facts import Usage

SLOT_NS = 30 * 60 * 10**9
"""Bundled prices change at midnight UTC or, for off-peak rates, on the half hour."""

_CACHE_SIZE = 4096
_MAX_NAME_LENGTH = 256
_PICOS_PER_UNIT = 10**12
_SCALE = 10**9
"""Rates are kept in billionths of a pico, as some bundled ones are finer than a pico a token."""

_DATED = re.compile(r"[-@_](?:20\d\d-?\d\d-?\d\d|[01]\d[0-3]\d|latest)$")
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:amazon|anthropic|cohere|meta|mistral)\.")
_MAKERS = {
    "openai": ("text-embedding-3", "text-embedding-ada", "chatgpt-", "codex-", "computer-use", "ft:gpt-"),
    "cohere": ("embed-v", "c4ai-"),
    "perplexity": ("sonar",),
}
"""How the names begin that genai-prices lists, but does not know the maker of without a provider."""
_PROVIDER_SPELLINGS = {
    "x_ai": "x-ai",
    "gcp.gen_ai": "google",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "azure_ai": "azure",
    "azure_openai": "azure",
    "azure-openai": "azure",
    "az.ai.openai": "azure",
    "az.ai.inference": "azure",
    "fireworks_ai": "fireworks",
    "togetherai": "together",
    "moonshot_ai": "moonshotai",
    "z_ai": "zai",
}
_SELF_HOSTED = frozenset(
    {"ollama", "ollama_chat", "vllm", "hosted_vllm", "lm_studio", "lmstudio", "llama_cpp"}
)
"""A vendor's list price says nothing about the same model on the user's own machine."""


class Rates(NamedTuple):
    """What one token of each kind costs, and the call itself, when input is above `above` tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    request: int


Tariff = tuple[Rates, ...]
"""The highest tier first."""

_Key = tuple[str | None, str | None, str | None, int]


def flat_tariff(
    input: int, output: int, cache_read: int | None = None, cache_write: int | None = None
) -> Tariff:
    """From micro-units per million tokens, which are picos a token."""
    cached = [input if rate is None else rate for rate in (cache_read, cache_write)]
    return (Rates(-1, *(rate * _SCALE for rate in (input, output, cached[0], cached[1], output, 0))),)


class PriceList:
    """The user's prices, then the bundled ones if `bundled`. Safe to share between threads."""

    def __init__(self, own: Mapping[str, Tariff] | None = None, *, bundled: bool = True) -> None:
        self._own = {name.strip().lower(): tariff for name, tariff in (own or {}).items()} | dict(own or {})
        self._bundled = bundled
        self._tariffs: dict[_Key, Tariff | None] = {}

    def price(
        self, usage: Usage, model: str | None, request_model: str | None, provider: str | None, time_ns: int
    ) -> int | None:
        """In picos. None when neither model has a price."""
        key = model, request_model, provider, time_ns // SLOT_NS
        try:
            tariff = self._tariffs[key]
        except KeyError:
            tariff = self._remember(key)
        if tariff is None:
            return None
        read, written, reasoning = usage.cache_read, usage.cache_write, usage.reasoning
        fresh, said = usage.input - read - written, usage.output - reasoning
        if fresh < 0:  # The sender's count left the cached tokens out.
            fresh = usage.input
        if said < 0:
            said = usage.output
        for above, input_rate, output_rate, read_rate, write_rate, reasoning_rate, total in tariff:
            if fresh + read + written > above:
                total += fresh * input_rate + read * read_rate + written * write_rate
                return (total + said * output_rate + reasoning * reasoning_rate + _SCALE // 2) // _SCALE
        return None

    def _remember(self, key: _Key) -> Tariff | None:
        names = [name if name and len(name) <= _MAX_NAME_LENGTH else None for name in key[:3]]
        tariff = self._look_up(names[0], names[1], names[2] or "", key[3])
        if all(len(name or "") <= _MAX_NAME_LENGTH for name in key[:3]):
            if len(self._tariffs) >= _CACHE_SIZE:
                self._tariffs.clear()
            self._tariffs[key] = tariff
        return tariff

    def _look_up(
        self, model: str | None, request_model: str | None, provider: str, slot: int
    ) -> Tariff | None:
        def own(name: str | None) -> Tariff | None:
            return next(filter(None, map(self._own.get, _spellings(name, provider))), None) if name else None

        def bundled(name: str | None) -> Tariff | None:
            info = self._bundled and name and _bundled_model(name.strip().lower(), provider.strip().lower())
            when = datetime.fromtimestamp(slot * SLOT_NS // 10**9, UTC)
            return _tariff_of(info.get_prices(when)) if info else None

        if tariff := own(model):
            return tariff
        requested, listed = own(request_model), bundled(request_model)
        if requested and not listed:  # The user has priced a deployment or alias of their own.
            return requested
        return bundled(model) or requested or listed


def _spellings(model: str, provider: str) -> Iterator[str]:
    """The names that a price file may have for a model, the most exact first."""
    name = model.strip().lower()
    for each in (name, _DATED.sub("", name)):
        if provider:
            yield f"{provider.lower()}/{each}"
        yield model if each == name else each
        yield each
        yield each.rpartition("/")[2]


def load_bundled_prices() -> None:
    """Does the slow import now, so that the first call to be priced need not."""
    _bundled_model("gpt-4o", "openai")


@lru_cache(_CACHE_SIZE)
def _bundled_model(model: str, provider: str) -> ModelInfo | None:
    """Searches the library's tables directly, because its own look-up remembers every miss for ever."""

    providers = get_snapshot().providers
    prefix, _, rest = model.partition("/")
    if ":" in prefix and not rest:  # As in `openai:gpt-4o`.
        prefix, _, rest = model.partition(":")
    if not model or _SELF_HOSTED & {provider, prefix}:
        return None
    named = [
        find_provider_by_id(providers, _PROVIDER_SPELLINGS.get(name, name))
        for name in (provider, provider.partition(".")[0], prefix if rest else "")
    ]
    names = [model, rest, model.rpartition("/")[2]] if "/" in model or named[2] else [model]
    names = list(dict.fromkeys(filter(None, names)))
    sellers = [(seller, name) for seller in named if seller for name in names]
    # Senders often name the API that they spoke, not who served it, so the model's maker comes next.
    makers = [
        (maker, name)
        for name in names
        for maker in providers
        if (maker.model_match and maker.model_match.is_match(name))
        or name.startswith(_MAKERS.get(maker.id, ()))
    ]
    if _BEDROCK_ID.match(names[-1]):
        makers.insert(0, (next(each for each in providers if each.id == "aws"), names[-1]))
    found = (seller.find_model(name, all_providers=providers) for seller, name in sellers + makers)
    return next(filter(None, found), None)


def _tariff_of(prices: ModelPrice) -> Tariff | None:
    """None for a model that is sold by the hour or the page, whose tokens say nothing of its cost."""

    def rate(price: Decimal | TieredPrices | None, above: int, per: int) -> int:
        if isinstance(price, TieredPrices):
            price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
        return round((price or 0) * _PICOS_PER_UNIT * _SCALE / per)

    def first(*names: str) -> Decimal | TieredPrices | None:
        return next((price for name in names if (price := getattr(prices, name)) is not None), None)

    per_million = [
        first("input_mtok"),
        first("output_mtok"),
        first("cache_read_mtok", "input_mtok"),
        first("cache_write_mtok", "input_mtok"),
        first("output_reasoning_mtok", "output_mtok"),
    ]
    fee = first("requests_kcount")
    if any(vars(prices).values()) and all(price is None for price in (*per_million, fee)):
        return None
    tiered = [price for price in (*per_million, fee) if isinstance(price, TieredPrices)]
    starts = sorted({-1, *(tier.start for price in tiered for tier in price.tiers)}, reverse=True)
    return tuple(
        Rates._make([above, *(rate(price, above, 10**6) for price in per_million), rate(fee, above, 1000)])
        for above in starts
    )
