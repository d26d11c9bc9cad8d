"""The `mpjax` command: arguments in, one call out. Each command imports only what it needs.

Even that waits until Ctrl-C is handled.
"""

import codecs
import contextlib
import importlib
import io
import logging
import os
import sys
import unicodedata
from collections.abc import Sequence

from mpjax.cli import interrupts
from mpjax.errors import InputError, is_from_users_code, is_out_of_memory

# Each command's module, and its help.
_COMMANDS = {
    "train": ("training", "Train a network. The same command run again resumes."),
    "compare": (
        "training",
        "Tune a method and its controls alike, on one data set or several, and give a verdict.",
    ),
    "sweep": ("training", "Train every combination of the values given, as in --alpha 1 2 4 --seed 0 1."),
    "report": ("reporting", "Compare a study's runs, finished or not, in report.md, tables and figures."),
    "evaluate": ("runs", "Score a run on its own or other data, and against outliers."),
    "predict": ("runs", "Give a run's likeliest classes for images, arrays or a table, with probabilities."),
    "bound": ("shares", "Say at most what share of a population is like some known cases."),
    "verify": (
        "reporting",
        "Compare jax.grad with the closed forms (Eqs. 11 and 19) and finite differences.",
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` the command is the process's own, and Ctrl-C ends that process."""
    try:
        with interrupts.ending_the_process() if argv is None else contextlib.nullcontext():
            _run(*(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("interrupted; the same command resumes", status=130)
    except Exception as error:
        if is_out_of_memory(error):
            return _fail("out of memory; lower --batch-size, --width or --image-size")
        if is_from_users_code(error) or not isinstance(error, InputError | FloatingPointError | OSError):
            raise
        return _fail(str(error))
    return 0


def _run(name: str = "--help", *arguments: str) -> None:
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it raises
    codecs.register_error("mpjax.spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="mpjax.spell")
    if name in ("-h", "--help"):
        print("usage: mpjax COMMAND [--help] | mpjax --version\n")
        print("\n".join(f"  {name:9} {help}" for name, (_, help) in _COMMANDS.items()))
    elif name == "--version":
        from importlib.metadata import version

        print("mpjax", version("mpjax"))
    elif name in _COMMANDS:
        from mpjax.cli.flags import Parser

        module, help = _COMMANDS[name]
        getattr(importlib.import_module(f"{__name__}.{module}"), name)(Parser(name, help), arguments)
    else:
        raise InputError(f"no command {name!r}; the commands are {', '.join(_COMMANDS)}")


def _spell(error: UnicodeError) -> tuple[str, int]:
    """For a character that the console lacks: α becomes alpha, ₁ becomes 1, and others their escapes."""
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    greek = unicodedata.name(char, "").partition("GREEK SMALL LETTER ")[2].lower()
    plain = greek or unicodedata.normalize("NFKC", char).replace("−", "-")
    return plain if plain.isascii() else ascii(char)[1:-1], error.start + 1


def _fail(cause: str, status: int = 1) -> int:
    print(f"mpjax: {' '.join(cause.splitlines())}", file=sys.stderr)
    return status
