"""The cost processor and its price file."""

import pickle
import subprocess
import sys

import pytest

from spanreel.collector.processors.cost import CostProcessor
from spanreel.model.batch import Batch, Declaration, Event, LooseEvent, Span
from spanreel.model.component import Context
from spanreel.model.errors import ConfigError
from spanreel.model.facts import Facts, Usage

ROW = "models:\n  house: {input_micros_per_million: 1000000, output_micros_per_million: 3000000}\n"


@pytest.fixture
def cost(tmp_path):
    def build(text=None, encoding="utf-8"):
        path = tmp_path / "prices.yml"
        if text is not None:
            path.write_bytes(text.encode(encoding))
        config = CostProcessor.Config(pricing_file=None if text is None else str(path))
        return CostProcessor(config, Context(data_dir=tmp_path))

    return build


def call(model):
    return Facts(model=model, usage=Usage(input=10, output=2))


def micros(processor, model, time_ns=1_780_000_000 * 10**9):
    span = Span("p", "r", "s", None, "chat", time_ns, None, facts=call(model))
    processor.process(Batch([span]))
    return span.facts.cost_picos and span.facts.cost_picos / 10**6


def test_every_kind_of_record_with_usage_is_priced(cost):
    batch = Batch(
        spans=[
            Span("p", "r", "s", None, "chat", 1, 2, facts=f) for f in (call("house"), Facts(model="house"))
        ],
        events=[LooseEvent("p", "r", "s", Event("gen_ai.choice", 0), facts=call("house"))],
        declarations=[Declaration("p", "r", "d", facts=call("house"))],
    )
    costs = [record.facts.cost_picos for record in cost(ROW).process(batch)]
    assert costs == [16 * 10**6, None, 16 * 10**6, 16 * 10**6]


def test_a_call_has_the_price_of_its_day(cost):
    before, after = (micros(cost(), "o3", seconds * 10**9) for seconds in (1_748_000_000, 1_751_000_000))
    assert (before, after) == (180, 36)


@pytest.mark.parametrize(
    ("text", "currency", "bundled"),
    [
        (None, "USD", 45),
        (ROW, None, None),
        (ROW + "currency: usd", "USD", 45),
        (ROW + "currency: EUR", "EUR", None),
    ],
)
def test_bundled_prices_never_mix_with_another_currency(cost, text, currency, bundled):
    processor = cost(text)
    assert (processor.currency, micros(processor, "gpt-4o")) == (currency, bundled)


def test_the_variable_names_the_file_by_default(cost, tmp_path, monkeypatch):
    monkeypatch.setenv("ALG_MODEL_PRICING", str(tmp_path / "other.yml"))
    with pytest.raises(ConfigError, match=r"Can't read .*other\.yml"):
        cost()
    (tmp_path / "other.yml").write_text(ROW)
    assert micros(cost(), "house") == 16


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (ROW.replace("\n", "\r\n"), "utf-8-sig"),
        (ROW, "utf-16"),
        (ROW.replace("1000000", "1_000_000").replace("3000000", '"3000000"'), "utf-8"),
        (ROW.replace("1000000", "1e6").replace("3000000", "3000000.0"), "utf-8"),
        ("version: 2\n" + ROW.replace("}", ", note: list price}") + "  retired:\n", "utf-8"),
    ],
)
def test_a_file_is_read_as_people_write_it(cost, text, encoding):
    assert micros(cost(text, encoding), "house") == 16


def test_a_missing_rate_is_zero_and_a_free_model_is_priced(cost):
    processor = cost("models:\n  3.5: {input_micros_per_million: 1000000}\n  free: {}")
    assert (micros(processor, "3.5"), micros(processor, "free")) == (10, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            ROW.replace("output_micros", "output_micro"),
            "models.house: .*Did you mean 'output_micros_per_million'",
        ),
        (ROW.replace("_micros_per_million", ""), "models.house: unknown key 'input'"),
        (ROW.replace("models", "model"), "Did you mean 'models'"),
        (ROW + "currency: USD.", "currency: expected a code"),
        (ROW + "Currency: USD", "Did you mean 'currency'"),
        (ROW.replace("1000000", "2.5"), "house.input_micros_per_million: .*write 2500000"),
        (ROW.replace("1000000", "-1"), "0 or more"),
        (ROW.replace("1000000", "150,000"), "a comma splits a number"),
        ("models:\n  house: 3", "models.house: expected rates"),
        ("models:\n  - house", "expected `models:`"),
    ],
)
def test_a_slip_stops_the_start_rather_than_change_a_price(cost, text, message):
    with pytest.raises(ConfigError, match=f"prices.yml: .*{message}"):
        cost(text)


def test_a_replica_keeps_the_prices_that_were_loaded(cost):
    processor = cost(ROW)
    cost(ROW.replace("3000000", "9000000"))
    assert micros(pickle.loads(pickle.dumps(processor.replica()))(processor.context), "house") == 16


def test_the_slow_library_is_not_imported_with_the_processor():
    code = "import sys, spanreel.collector.processors.cost; print('genai_prices' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
