"""Prints each figure as it is measured, as a row of a Markdown table."""


def heading(text: str) -> None:
    print(f"\n## {text}\n\n| Measure | Figure |\n|---|---|", flush=True)


def row(measure: str, value: float, unit: str = "") -> None:
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    print(f"| {measure} | {value:,.{digits}f} {unit}".rstrip() + " |", flush=True)
