"""Prints commands' answers. Results go to standard output; notes and progress go to standard error."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import Progress

from spanreel.model.printable import printable

CLOSED_PIPE = 141
"""What a shell reports for any program whose reader went away."""

# JSON has to escape only the control characters below the space.
_BARE_CONTROL = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def write(data: str | bytes) -> None:
    """For text that is already safe. What the terminal's encoding lacks is written as an escape."""
    if isinstance(data, str):
        data = data.encode(sys.stdout.encoding, "backslashreplace")
    try:
        click.echo(data, nl=False)
    except BrokenPipeError:
        # Python flushes again at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(CLOSED_PIPE)


def print_lines(lines: Iterable[str]) -> None:
    write("".join(f"{line}\n" for line in lines))


def say(text: str) -> None:
    print_lines([printable(text)])


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def styled(text: str, **style: Any) -> str:
    return click.style(text, **style) if text and sys.stdout.isatty() and not os.getenv("NO_COLOR") else text


def one_line(value: object) -> str:
    return printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def inert_json(text: str) -> str:
    """The same JSON, with nothing in it that a terminal would act on."""
    return _BARE_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_json(document: Any) -> None:
    write(inert_json(json.dumps(document, indent=2, ensure_ascii=False)).encode() + b"\n")


def print_fields(pairs: Iterable[tuple[str, object]], indent: str = "") -> None:
    """Leaves out what is None or empty. A value's further lines are indented, so none passes for a field."""
    shown = [(one_line(name), printable(str(value))) for name, value in pairs if value not in (None, "")]
    width = min(max((len(name) for name, _ in shown), default=0), 40)
    hanging = "\n" + indent + " " * (width + 2)
    print_lines(
        f"{indent}{styled(name.ljust(width), dim=True)}  {hanging.join(text.split(chr(10)))}"
        for name, text in shown
    )


@contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Yields `show(done, total, label=None)`. Only a terminal gets the bar, which goes away at the end."""
    if not sys.stderr.isatty():
        yield lambda done, total, label=None: None
        return

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total, label=None: bar.update(task, completed=done, total=total, description=label)
