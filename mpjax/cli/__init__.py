"""The `mpjax` command: arguments in, one call out. Each command imports only what it needs."""

import importlib
import io
import logging
import os
import re
import sys
from collections.abc import Sequence

import jax

from mpjax.cli.flags import Parser
from mpjax.errors import InputError, is_from_users_code

# Each command's module, and its help.
_COMMANDS = {
    "train": ("training", "Train a network. The same command run again resumes."),
    "compare": ("training", "Tune a method and its controls alike, and give a verdict on fresh seeds."),
    "sweep": ("training", "Train every combination of the values given, as in --alpha 1 2 4 --seed 0 1."),
    "report": ("reporting", "Compare a study's runs, finished or not, in report.md, tables and figures."),
    "evaluate": ("runs", "Score a run on its own or other data, and against outliers."),
    "predict": ("runs", "Give a run's likeliest classes for images, arrays or a table, with probabilities."),
    "verify": (
        "reporting",
        "Compare jax.grad with the closed forms (Eqs. 11 and 19) and finite differences.",
    ),
}
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)  # a TPU may say only the first


def main(argv: Sequence[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: mpjax COMMAND [--help]\n")
        print("\n".join(f"  {name:9} {help}" for name, (_, help) in _COMMANDS.items()))
        return 0
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it raises
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's or a class's name may not be printable
    try:
        if name not in _COMMANDS:
            raise InputError(f"no command {name!r}; the commands are {', '.join(_COMMANDS)}")
        module, help = _COMMANDS[name]
        getattr(importlib.import_module(f"{__name__}.{module}"), name)(Parser(name, help), arguments)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, FloatingPointError, OSError) as error:
        if is_from_users_code(error):
            raise
        return _fail(str(error))
    except (MemoryError, jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either of the last
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        return _fail("out of memory; lower --batch-size, --width or --image-size")
    except KeyboardInterrupt:
        return _fail("interrupted; the same command resumes", status=130)
    return 0


def _fail(cause: str, status: int = 1) -> int:
    print(f"mpjax: {' '.join(cause.splitlines())}", file=sys.stderr)
    return status
