"""The `mpjax` command: run the subcommand that is named, and report a failure in one line.

A subcommand's module is imported only when it runs, and after the Ctrl-C handler is installed.
"""

import codecs
import contextlib
import importlib
import io
import logging
import os
import shutil
import signal
import sys
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mpjax.errors import InputError, is_from_users_code, is_out_of_memory


class _Command(NamedTuple):
    module: str  # in this package; it has a function of the command's name
    help: str


_COMMANDS = {
    "train": _Command("training", "Train a network. The same command run again resumes."),
    "compare": _Command("training", "Tune a method and its controls alike, and give a verdict."),
    "judge": _Command("reporting", "Give that verdict on a table of your own scores, from any framework."),
    "sweep": _Command("training", "Train every combination of the values, as in --alpha 1 2 4 --seed 0 1."),
    "report": _Command("reporting", "Write report.md, tables and figures for a study, finished or not."),
    "evaluate": _Command("runs", "Score a run on its own or other data, and against outliers."),
    "predict": _Command("runs", "Give a run's likeliest classes for images, arrays or a table."),
    "bound": _Command("shares", "Say at most what share of a population is like some known cases."),
    "verify": _Command("reporting", "Compare jax.grad with Eqs. 11 and 19, and with finite differences."),
}
_INTERRUPTED = "interrupted; the same command resumes"
_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides it


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, read `sys.argv` and exit on Ctrl-C."""
    if argv is None:
        sys.unraisablehook = lambda _: None  # or each of a failed save's writes would print a traceback
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
            signal.signal(signal.SIGINT, _exit_at_once)
    try:
        _run(*sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe, so the final flush must not use it
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        _print_error(_INTERRUPTED)
        return 128 + signal.SIGINT
    except Exception as error:
        if is_out_of_memory(error):
            _print_error("out of memory; lower --batch-size, --width or --image-size")
        elif isinstance(error, InputError | FloatingPointError | OSError) and not is_from_users_code(error):
            _print_error(str(error))
        else:
            raise
        return 1
    return 0


def _run(name: str = "--help", *arguments: str) -> None:
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it raises
    codecs.register_error("mpjax.spell", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="mpjax.spell")

    if name in ("-h", "--help"):
        print("usage: mpjax COMMAND [--help] | mpjax --version\n")
        for name, command in _COMMANDS.items():
            print(f"  {name:9} {command.help}")
    elif name == "--version":
        from importlib.metadata import version

        print("mpjax", version("mpjax"))
    elif name in _COMMANDS:
        from mpjax.cli.flags import Parser

        command = _COMMANDS[name]
        function = getattr(importlib.import_module(f"mpjax.cli.{command.module}"), name)
        function(Parser(name, command.help), arguments)
    else:
        raise InputError(f"no command {name!r}; the commands are {', '.join(_COMMANDS)}")


def _exit_at_once(*_: object) -> None:
    """Every folder survives a kill, whereas finalisers and libraries swallow a `KeyboardInterrupt`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(OSError, RuntimeError):  # the reader has gone, or a write was interrupted
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        os.write(2, f"{_SHOW_CURSOR if os.isatty(2) else ''}mpjax: {_INTERRUPTED}\n".encode())
        for unpacked in Path(tempfile.gettempdir()).glob(f"mpjax-unpacked-{os.getpid()}-*"):
            shutil.rmtree(unpacked)
    os._exit(128 + signal.SIGINT)


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Replace a character that the console cannot encode: α with alpha, ₁ with 1, and others with escapes."""
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    spelling = unicodedata.name(char, "").partition("GREEK SMALL LETTER ")[2].lower()
    if not spelling:
        spelling = unicodedata.normalize("NFKC", char).replace("−", "-")
    if not spelling.isascii():
        spelling = char.encode("unicode_escape").decode()
    return spelling, error.start + 1


def _print_error(cause: str) -> None:
    print("mpjax:", " ".join(cause.splitlines()), file=sys.stderr)
