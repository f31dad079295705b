"""Writes numbers, money and times for people to read."""

from datetime import UTC, datetime, timedelta

from spanreel.model.facts import to_micros

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£"}


def count(number: int) -> str:
    return f"{number:,}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def compact(number: float) -> str:
    """For axes, where room is short."""
    for unit, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= unit:
            return f"{number / unit:.4g}{suffix}"
    return f"{number:g}"


def percent(part: int, whole: int) -> str:
    """Some never reads as none, nor most as all."""
    if part == 0 or part == whole:
        return "100%" if part else "0%"
    share = 100 * part / whole
    return "<0.1%" if share < 0.1 else ">99.9%" if share > 99.9 else f"{share:.1f}%"


def duration(ms: float) -> str:
    if 0 < ms < 0.9995:
        return f"{max(ms * 1000, 1):.0f} µs"
    if ms < 100:
        return f"{round(ms, 1):g} ms"
    # A run's duration is in whole milliseconds, and its root span must read the same.
    ms = int(ms)
    if ms < 1000:
        return f"{ms} ms"
    if ms < 59_950:
        return f"{ms / 1000:.3g} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days:,}d {hours:02}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def money(picos: int, currency: str | None) -> str:
    """Small amounts keep every micro-unit, and nothing above zero reads as zero."""
    micros = to_micros(picos)
    if not micros:
        return f"<{in_currency('0.000001', currency)}" if picos else in_currency("0", currency)
    style = ".6f" if micros < 10**4 else ".4f" if micros < 10**6 else ",.2f"
    return in_currency(format(micros / 10**6, style), currency)


def in_currency(digits: str, currency: str | None) -> str:
    if currency in _SYMBOLS:
        return _SYMBOLS[currency] + digits
    return f"{digits} {currency}" if currency else digits


def size(number: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if number < 1024:
            return f"{number:.4g} {unit}"
        number /= 1024
    return f"{number:,.1f} TiB"


def moment(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)


def iso(ns: int, timespec: str = "milliseconds") -> str:
    return moment(ns).isoformat(timespec=timespec).replace("+00:00", "Z")
