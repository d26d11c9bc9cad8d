"""Write `commands.md` from the commands' own help. Run `python docs/flags.py` after changing a flag."""

import contextlib
import io
import os
import re
from pathlib import Path
from unittest import mock

from mpjax import cli

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
<!-- `python docs/flags.py` writes this page. -->
# Commands

`mpjax --help` lists the commands, and each command's `--help` lists its flags. Bad input ends a command with
a non-zero status and one line on standard error.
"""
SHARED = "It also takes the flags of [`train`](#mpjax-train), and several values for each."


def help_text(*command: str) -> str:
    with (
        mock.patch.dict(os.environ, COLUMNS="10000", NO_COLOR="1"),  # so that no line is wrapped
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.suppress(SystemExit),
    ):
        cli.main([*command, "--help"])
    return text.getvalue()


def tables(command: str) -> dict[str, list[str]]:
    """Return the rows of each group of flags, by its title."""
    groups = {}
    for title, body in re.findall(r"(?m)^(\w[\w ]*):\n((?: .*\n|\n)+)", help_text(command)):
        flags = re.findall(r"(?m)^  (?!-h, )(\S.*?)(?:  +|\n +)(\S.*)", body)
        groups[title] = [f"| `{_last_spelling(flag)}` | {meaning} |" for flag, meaning in flags]
    return groups


def _last_spelling(flag: str) -> str:
    """Python's versions differ in whether each spelling repeats the values."""
    *others, last = flag.split(", ")
    return ", ".join([*(other.split()[0] for other in others), last])


def page() -> str:
    commands = re.findall(r"(?m)^ +([a-z]+)  +([A-Z].*)", help_text())
    lines = [INTRODUCTION, "| Command | Purpose |", "|---|---|"]
    lines += [f"| [`{command}`](#mpjax-{command}) | {purpose} |" for command, purpose in commands]
    for command, purpose in commands:
        groups = tables(command)
        lines += ["", f"## mpjax {command}", "", purpose]
        if command in ("compare", "sweep"):
            groups = {"options": groups["options"]}
            lines[-1] += f" {SHARED}"
        for title, rows in groups.items():
            lines += ["", f"| {title.capitalize()} | |", "|---|---|", *rows] if rows else []
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
