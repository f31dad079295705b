"""Reads a price file. Those of Agent Loop Guard have the same form."""

import difflib
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from spanreel.collector.yaml_file import read_yaml, unknown_name
from spanreel.model.errors import ConfigError
from spanreel.model.pricing import Tariff, flat_tariff

_RATES = tuple(f"{kind}_micros_per_million" for kind in ("input", "output", "cache_read", "cache_write"))
_EXAMPLE = "such as {input_micros_per_million: 2500000, output_micros_per_million: 10000000}"


class PriceFile(NamedTuple):
    currency: str | None
    tariffs: dict[str, Tariff]


def read_price_file(path: Path) -> PriceFile:
    """Keys of the author's own, such as notes, are passed over. One that looks like a slip is an error."""
    document = read_yaml(path)
    try:
        if not isinstance(document, dict) or not isinstance(document.get("models") or {}, dict):
            raise ConfigError(
                f"expected `models:`, and under it each model's name with its rates, {_EXAMPLE}."
            )
        _refuse_slips(document, ("models", "currency"), "")
        currency = str(document.get("currency") or "").strip().upper()
        if not re.fullmatch(r"[A-Z_ -]*", currency):
            raise ConfigError("currency: expected a code such as USD or EUR.")
        rows = (document.get("models") or {}).items()
        tariffs = {str(name): _tariff(row, f"models.{name}") for name, row in rows if row is not None}
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return PriceFile(currency or None, tariffs)


def _refuse_slips(mapping: dict[Any, Any], known: tuple[str, ...], at: str) -> None:
    """A misspelt rate would otherwise be read as a price of zero."""
    for key, value in mapping.items():
        near = difflib.get_close_matches(str(key).lower(), known, cutoff=0.8)
        if key not in known and (mapping.keys().isdisjoint(known) or (near and near[0] not in mapping)):
            raise ConfigError(at + unknown_name("key", str(key), known))
        if isinstance(key, int) and value is None:
            raise ConfigError(f"{at}a comma splits a number. Write 2500000 or 2_500_000.")


def _tariff(row: Any, at: str) -> Tariff:
    if not isinstance(row, dict):
        raise ConfigError(f"{at}: expected rates, {_EXAMPLE}.")
    _refuse_slips(row, _RATES, f"{at}: ")
    input_rate, output_rate, read_rate, write_rate = (_rate(row.get(key), f"{at}.{key}") for key in _RATES)
    return flat_tariff(input_rate or 0, output_rate or 0, read_rate, write_rate)


def _rate(value: Any, at: str) -> int | None:
    try:
        rate = msgspec.convert(value, int, strict=False) if value is not None else None
    except msgspec.ValidationError:
        rate = -1
    if rate is not None and rate < 0:
        raise ConfigError(
            f"{at}: expected a whole number of micro-units, 0 or more. "
            "For 2.50 per million tokens, write 2500000."
        )
    return rate
