"""Writes docs/cli.md from the commands themselves: `python -m tests.cli.reference`."""

import inspect
from pathlib import Path

import click

from spanreel.cli.connection import target_options
from spanreel.cli.filters import filter_options
from spanreel.cli.main import spanreel

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"

OPENING = """\
# Command line

<!-- Generated from the commands. After changing one, run: .venv/bin/python -m tests.cli.reference -->

`spanreel COMMAND --help` prints the same as this page.

Results go to standard output, and notes and progress to standard error. On a terminal, a table leaves out
columns and shortens text to fit. In a pipe it is whole, with one line to a row. `--json` gives the
[API](api.md)'s answer. Control characters in recorded text are shown as escapes. `NO_COLOR` turns colour off.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | The answer is no: the runs, or a replay's turns, differ |
| 2 | An error |
| 141 | The reader of the pipe went away |
"""

SHARED = {
    "Data options": (
        target_options,
        "A data command uses the server at `--url`, else the server that has the data folder open,\n"
        "else opens the folder itself. It never creates a store just to read.",
    ),
    "Run filters": (filter_options, "Different filters must all hold."),
}


def commands(command, context):
    if not isinstance(command, click.Group):
        yield command, context
        return
    for name in command.list_commands(context):
        inner = command.get_command(context, name)
        if not inner.hidden:
            yield from commands(inner, click.Context(inner, context, name))


def rows(command, context):
    found = []
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            names, text = option.get_help_record(context)
            text = " ".join(text.split())
            text += f" Also `{option.envvar}`." if option.envvar and option.envvar not in text else ""
            found.append(
                "| " + " | ".join(c.replace("|", "\\|").strip() for c in (f"`{names}`", text)) + " |"
            )
    return found


def table(lines):
    return ["| Option | Meaning |\n|---|---|\n" + "\n".join(lines)] if lines else []


def page():
    blocks, shared = [OPENING.rstrip()], {}
    for title, (add_options, about) in SHARED.items():
        holder = click.command("holder")(add_options(lambda: None))
        shared[title] = rows(holder, click.Context(holder))
        blocks += [f"## {title}", about, *table(shared[title])]
    for command, context in commands(spanreel, click.Context(spanreel, info_name="spanreel")):
        own, taken = rows(command, context), []
        for title, lines in shared.items():
            if set(lines) <= set(own):
                own = [line for line in own if line not in lines]
                taken.append(f"the [{title.lower()}](#{title.lower().replace(' ', '-')})")
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)[1:]])
        about = inspect.cleandoc(command.help or "").replace("\b\n", "")
        blocks += [f"## `{usage}`", about, *table(own), *([f"Takes {' and '.join(taken)}."] if taken else [])]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
