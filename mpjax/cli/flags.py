"""The command line's flags. They are argparse's: tyro has no public way to report an error in one line."""

import argparse
import dataclasses
import re
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn

from mpjax._runs.records import flag
from mpjax.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"mpjax {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Flags may be spelled with underscores, as the settings are."""
        words = [re.sub(r"^--[\w-]+", lambda name: name[0].replace("_", "-"), word) for word in arguments]
        flags = self.parse_intermixed_args(words)
        for name, value in vars(flags).items():
            given = sum(word.partition("=")[0] == flag(name) for word in words)
            if given > 1 and not isinstance(value, list | bool):
                print(f"Note: {flag(name)} is given {given} times, and the last counts", file=sys.stderr)
        return flags

    def add_settings(self, config: Any, *, many: bool) -> None:
        """A flag for each field of `Config`. Those that are typed become lists of their values."""
        self.usage = "%(prog)s [flags]"
        groups: dict[str, Any] = {}
        for field in dataclasses.fields(config):
            topic, kinds = field.metadata["topic"], typing.get_args(field.type) or (field.type,)
            options: dict[str, Any] = {"action": "extend", "nargs": "*" if many else 1}
            if typing.get_origin(field.type) is Literal:
                options["choices"] = kinds
            elif field.name == "features":  # its words are one value
                options |= {"nargs": "+", "metavar": "NAME"}
            elif field.type is bool:
                options = options | {"type": truth, "metavar": "BOOL"} if many else {"action": _Switch}
            else:
                options |= {"type": optional(kinds[0]) if type(None) in kinds else kinds[0]}
                options |= {"metavar": "TEXT" if kinds[0] is str else "N" if kinds[0] is int else "X"}
            default = "" if field.default in (None, False) else f" Default: {field.default}."
            if topic not in groups:
                groups[topic] = self.add_argument_group(topic)
            groups[topic].add_argument(flag(field.name), help=field.metadata["help"] + default, **options)

    def add_hosts(self) -> None:
        add = self.add_argument_group("several processes", "Start the same command in each.").add_argument
        add(
            "--distributed",
            action=argparse.BooleanOptionalAction,
            help="Join those of SLURM, MPI or a TPU slice.",
        )
        add(
            "--coordinator",
            type=optional(str),
            metavar="HOST:PORT",
            help="Process 0. Unless HOST is loopback, it listens on every interface.",
        )
        add(
            "--num-processes", type=optional(int), metavar="N", help="With --coordinator: how many there are."
        )
        add(
            "--process-id",
            type=optional(int),
            metavar="I",
            help="With --coordinator: this one's number, from 0.",
        )

    def add_out(self, help: str) -> None:
        self.add_argument("--out", type=optional(str), metavar="FOLDER", help=help)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, _: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        earlier = getattr(namespace, self.dest) or []
        setattr(namespace, self.dest, [*earlier, not (option or "").startswith("--no-")])


def optional(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        return None if text == "None" else kind(text)

    convert.__name__ = kind.__name__  # for argparse's message
    return convert


def truth(text: str) -> bool:
    return bool(["false", "true"].index(text.lower()))
