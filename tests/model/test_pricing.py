"""Prices of single calls, checked against genai-prices itself."""

from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import ClauseEquals, ClauseOr, ClauseStartsWith, TimeOfDateConstraint
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel.model.facts import Usage, to_micros
from spanreel.model.pricing import SLOT_NS, PriceList, flat_tariff

NOON = int(datetime(2026, 3, 2, 12, tzinfo=UTC).timestamp()) * 10**9
USAGE = Usage(input=1000, output=200, cache_read=600, cache_write=100)

prices = PriceList()


def direct(usage, model, provider, time_ns=NOON):
    counts = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_reasoning_tokens=usage.reasoning,
    )
    when = datetime.fromtimestamp(time_ns // 10**9, UTC)
    price = genai_prices.calc_price(counts, model, provider_id=provider, genai_request_timestamp=when)
    return price.total_price * 10**12


def name_in(clause):
    if isinstance(clause, ClauseOr):
        return next(filter(None, map(name_in, clause.or_)), None)
    return next(iter(vars(clause).values())) if isinstance(clause, ClauseEquals | ClauseStartsWith) else None


BUNDLED = [(p.id, name, m) for p in providers for m in p.models if (name := name_in(m.match))]
VARYING = [each for each in BUNDLED if "Tier" in repr(each[2].prices) or isinstance(each[2].prices, list)]


def assert_agrees(usage, model, provider, time_ns):
    # A model that is sold by the hour or the page is unpriced here, and free there.
    ours = prices.price(usage, model, None, provider, time_ns) or 0
    assert abs(ours - direct(usage, model, provider, time_ns)) <= 1, (provider, model)


def test_every_bundled_model_costs_what_the_library_says():
    assert len(BUNDLED) > 2000
    for provider, model, _ in BUNDLED:
        assert_agrees(Usage(9000, 700, 5000, 1000, 300), model, provider, NOON)


counts = st.integers(0, 400_000) | st.sampled_from([0, 128_000, 200_000, 200_001, 272_000, 272_001])


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.sampled_from(VARYING), st.tuples(*[counts] * 5), st.integers(17 * 10**17, 181 * 10**16))
def test_tiers_dates_and_hours_agree_with_the_library(entry, tokens, time_ns):
    fresh, said, read, written, reasoning = tokens
    usage = Usage(fresh + read + written, said + reasoning, read, written, reasoning)
    assert_agrees(usage, entry[1], entry[0], time_ns)


def test_bundled_prices_change_only_between_the_slots_that_are_cached():
    constraints = [each.constraint for _, _, m in VARYING if isinstance(m.prices, list) for each in m.prices]
    times = [
        t for c in constraints if isinstance(c, TimeOfDateConstraint) for t in (c.start_time, c.end_time)
    ]
    assert times and all((t.minute * 60 + t.second) * 10**9 % SLOT_NS == 0 for t in times)


@pytest.mark.parametrize(
    ("model", "provider", "listed_model", "listed_provider"),
    [
        ("gpt-4o", None, "gpt-4o", "openai"),
        (" GPT-4o ", "OpenAI", "gpt-4o", "openai"),
        ("openai/gpt-4o", None, "gpt-4o", "openai"),
        ("openai:gpt-4o", "litellm", "gpt-4o", "openai"),
        ("o4-mini-2025-04-16", "openai.responses", "o4-mini", "openai"),
        ("openai/o4-mini", "gemini", "o4-mini", "openai"),
        ("o4-mini", "gemini", "o4-mini", "openai"),
        ("claude-sonnet-4-5", "openai", "claude-sonnet-4-5", "anthropic"),
        ("gpt-4o", "my-gateway", "gpt-4o", "openai"),
        ("gpt-4o", "azure.ai.openai", "gpt-4o", "azure"),
        ("grok-3", "x_ai", "grok-3", "x-ai"),
        ("models/gemini-2.5-pro", "gcp.gen_ai", "gemini-2.5-pro", "google"),
        ("llama-3.3-70b-versatile", "groq.chat", "llama-3.3-70b-versatile", "groq"),
        ("openrouter/openai/gpt-4o", None, "openai/gpt-4o", "openrouter"),
        ("bedrock/us.amazon.nova-pro-v1:0", None, "us.amazon.nova-pro-v1:0", "aws"),
        ("us.amazon.nova-pro-v1:0", None, "us.amazon.nova-pro-v1:0", "aws"),
    ],
)
def test_a_model_is_found_however_senders_spell_it(model, provider, listed_model, listed_provider):
    assert (
        prices.price(USAGE, model, None, provider, NOON) == direct(USAGE, listed_model, listed_provider) > 0
    )


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        (None, "openai"),
        (" ", None),
        ("/", "/"),
        ("house-model", "openai"),
        ("deepseek-r1", "ollama"),
        ("ollama/deepseek-r1", None),
        ("whisper-large-v3", "groq"),
        ("gpt-4o" * 100, None),
    ],
)
def test_an_unknown_or_self_hosted_model_is_unpriced(model, provider):
    assert prices.price(USAGE, model, None, provider, NOON) is None


def test_the_request_model_stands_in_for_an_unknown_answering_one():
    assert prices.price(USAGE, "house-model", "gpt-4o", None, NOON) == direct(USAGE, "gpt-4o", "openai")
    assert prices.price(USAGE, "gpt-4o-mini", "gpt-4o", None, 2**63 - 1) == direct(
        USAGE, "gpt-4o-mini", "openai"
    )


OWN = {"gpt-4o": flat_tariff(1, 1), "gpt-4o-2024-05-13": flat_tariff(2, 2), "azure/gpt-4o": flat_tariff(3, 3)}


@pytest.mark.parametrize(
    ("model", "request_model", "provider", "rate"),
    [
        ("gpt-4o-2024-08-06", None, "openai", 1),
        ("openai/GPT-4o-20240806", None, None, 1),
        ("gpt-4o-2024-05-13", None, None, 2),
        ("gpt-4o-2024-08-06", None, "azure", 3),
        ("gpt-4o-mini", "Shop", None, 4),
        ("gpt-4o-mini", "gpt-4o", "openai", 150_000),
    ],
)
def test_own_prices_come_first_and_bundled_ones_fill_gaps(model, request_model, provider, rate):
    own = PriceList(OWN | {"Shop": flat_tariff(4, 4)})
    assert own.price(Usage(input=1), model, request_model, provider, NOON) == rate


def test_cached_tokens_have_their_own_rate_and_leave_no_negative_remainder():
    own = PriceList({"a": flat_tariff(10, 0, cache_read=1), "b": flat_tariff(10, 0)}, bundled=False)
    assert own.price(Usage(input=9000, cache_read=8900), "a", None, None, NOON) == 100 * 10 + 8900
    assert own.price(Usage(input=12, cache_read=6000), "a", None, None, NOON) == 12 * 10 + 6000
    assert own.price(Usage(input=90, cache_read=50, cache_write=30), "b", None, None, NOON) == 900


def test_fractions_add_up():
    own = PriceList({"a": flat_tariff(200_000, 0)})
    assert to_micros(sum(own.price(Usage(input=1), "a", None, None, NOON) for _ in range(1000))) == 200
