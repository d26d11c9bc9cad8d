"""The argument parser that all commands share."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from mpjax._core.text import printable
from mpjax._runs.recipe import flag
from mpjax.errors import InputError


class Parser(argparse.ArgumentParser):
    """A parser that raises `InputError` for bad arguments, so that they are reported in one line."""

    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"mpjax {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse the arguments, and print a note for each flag that takes one value but is repeated."""
        flags = self.parse_intermixed_args(arguments)
        words = [argument.partition("=")[0] for argument in arguments]
        for name, value in vars(flags).items():
            count = words.count(flag(name)) + words.count(flag(f"no_{name}"))
            if count > 1 and not isinstance(value, list):
                print_note(f"{flag(name)} is given {count} times, and the last counts")
        return flags


def print_note(note: str) -> None:
    print(f"Note: {printable(note)}", file=sys.stderr)


def add_margin(parser: Parser) -> None:
    parser.add_argument(
        "--margin",
        type=float,
        metavar="X",
        help="The least difference that counts, in the scores' own unit: 0.01 is a point of accuracy, unless "
        "you judge a table in per cent. "
        "Default: 1%% of the control's loss or error rate.",
    )
