"""Puts the API's statuses, times, tokens and costs into words."""

from typing import Any

from spanreel.cli.connection import Api
from spanreel.cli.table import Tinted
from spanreel.model.facts import PICOS_PER_MICRO
from spanreel.webui.formatting import count, moment, money, plural

Document = dict[str, Any]

_COLORS = {"ok": "green", "running": "yellow"}
_TOKEN_PARTS = {"cache_read_tokens": "cache read", "cache_write_tokens": "cache write"}


def currency_of(api: Api) -> str | None:
    """Totals name the server's currency, and those of no runs cost nothing to ask for."""
    currency: str | None = api.get("/stats", until="1970-01-01")["currency"]
    return currency


def status(word: str, tag: str | None = None) -> Tinted:
    return Tinted(f"{word}:{tag}" if tag and tag != word else word, _COLORS.get(word, "red"))


def when(time_ns: int, *, seconds: bool = False) -> str:
    return moment(time_ns).strftime("%Y-%m-%d %H:%M:%S UTC" if seconds else "%Y-%m-%d %H:%M")


def amount(micros: int, currency: str | None) -> str:
    return money(micros * PICOS_PER_MICRO, currency)


def cost(totals: Document, currency: str | None) -> str:
    """A cost never stands without the calls that it leaves out."""
    priced, unpriced = amount(totals["total_cost_micros"], currency), totals["unpriced_calls"]
    return f"{priced} +{count(unpriced)} unpriced" if unpriced else priced


def usage_fields(totals: Document, currency: str | None) -> list[tuple[str, object]]:
    cached = [f"{count(totals[name])} {words}" for name, words in _TOKEN_PARTS.items() if totals[name]]
    tokens = f"{count(totals['input_tokens'])} in" + (f" ({', '.join(cached)})" if cached else "")
    tokens += f", {count(totals['output_tokens'])} out"
    if totals["reasoning_tokens"]:
        tokens += f" ({count(totals['reasoning_tokens'])} reasoning)"
    if totals["unmetered_calls"]:
        tokens += f"; {plural(totals['unmetered_calls'], 'call')} reported none"
    calls = f"{plural(totals['llm_calls'], 'model call')}, {plural(totals['tool_calls'], 'tool call')}"
    return [("Calls", calls), ("Tokens", tokens), ("Cost", cost(totals, currency))]
