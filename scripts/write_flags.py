"""Writes docs/reference/flags.md from the help of every command. Run it with .venv's Python."""

import inspect
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from cardprof.cli.main import cardprof_command
from cardprof.queries.filters import FILTERS

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/flags.md"

_INTRODUCTION = """\
# Flags

<!-- scripts/write_flags.py writes this page from the commands' help. Do not edit it. -->

This page lists the flags of every command, as `--help` gives them. [Commands](commands.md)
describes their keys, formats and exit statuses."""
_WIDTH = 10_000  # So that no help text is wrapped.
_AS_IT_IS = "\b\n"  # Click keeps the lines of a paragraph that starts with this.

Flag = tuple[str, str]  # How it is spelt, and its help.


def page() -> str:
    """Returns the whole page."""
    top = click.Context(
        cardprof_command,
        info_name="cardprof",
        terminal_width=_WIDTH,
        **cardprof_command.context_settings,
    )
    commands = list(_subcommands(top))
    top_flags = _flags(top)
    filter_help = {option.help for option in FILTERS.values()}
    filters = {flag: None for each in commands for flag in _flags(each) if flag[1] in filter_help}
    parts = [
        _INTRODUCTION,
        "## cardprof",
        "Every command also takes `--verbose` and `--help`.",
        _table(top_flags),
        "## Filters",
        "These flags select the part of a result that a table or an export is about.",
        _table(filters),
    ]
    for context in commands:
        flags = [flag for flag in _flags(context) if flag not in top_flags]
        usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
        parts += _heading(context.command_path, usage, context.command.help or "")
        has_filters = filters.keys() <= set(flags)
        if has_filters:
            flags = [flag for flag in flags if flag not in filters]
        if flags:
            parts.append(_table(flags))
        if has_filters:
            parts.append("It also takes the [filters](#filters).")
    return "\n\n".join([*parts, *_agent()]) + "\n"


def _subcommands(parent: click.Context) -> Iterator[click.Context]:
    """Yields a context for each command below this one, to any depth."""
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            if (command := group.get_command(parent, name)) and not command.hidden:
                yield (context := click.Context(command, parent, name))
                yield from _subcommands(context)


def _flags(context: click.Context) -> list[Flag]:
    parameters = context.command.get_params(context)
    records = (p.get_help_record(context) for p in parameters if isinstance(p, click.Option))
    return [record for record in records if record]


def _agent() -> list[str]:
    """Returns the agent's section. It is run apart, since importing it changes the process."""
    printed = subprocess.check_output(
        [sys.executable, "-m", "cardprof.agent.main", "--help"],
        env=os.environ | {"COLUMNS": str(_WIDTH), "PYTHON_COLORS": "0"},
        text=True,
    )
    _, description, options = printed.split("\n\n", 2)
    flags = re.findall(r"^  (-.*?)\s{2,}(.+)", options, re.MULTILINE)
    return [*_heading("cardprof-agent", "cardprof-agent [OPTIONS]", description), _table(flags)]


def _heading(name: str, usage: str, description: str) -> list[str]:
    parts = [f"## {name}", f"```\n{usage}\n```"]
    for paragraph in inspect.cleandoc(description).split("\n\n"):
        if paragraph.startswith(_AS_IT_IS):
            parts.append(f"```\n{paragraph.removeprefix(_AS_IT_IS)}\n```")
        else:
            parts.append(_markdown(paragraph))
    return parts


def _table(flags: Iterable[Flag]) -> str:
    rows = [(f"`{spelling}`", _markdown(help)) for spelling, help in flags]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| flag | meaning |", "|---|---|", *lines])


def _markdown(help: str) -> str:
    """Returns the text on one line, with the signs escaped that Markdown would take for markup."""
    pieces = " ".join(help.split()).split("`")
    pieces[::2] = [re.sub(r"[*<$]|(?<!\w)_+", _escaped, piece) for piece in pieces[::2]]
    return "`".join(pieces)


def _escaped(signs: re.Match[str]) -> str:
    return "".join("\\" + sign for sign in signs[0])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
