"""Command-line flags, which tyro makes from dataclasses."""

import contextlib
import dataclasses
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tyro

from mpjax.errors import InputError

T = TypeVar("T")


def parse(flags: type[T], command: Callable, arguments: Sequence[str]) -> T:
    """Refuse bad flags in one line, where tyro would draw a box."""
    program = f"mpjax {command.__name__}"
    try:
        with contextlib.redirect_stderr(io.StringIO()) as box:
            return tyro.cli(flags, args=arguments, prog=program, description=command.__doc__)
    except SystemExit as stop:
        if not stop.code:
            raise
        rows = re.findall(r"│(.*)│", re.sub(r"\x1b\[[\d;]*m", "", box.getvalue()))
        cause = " ".join(" ".join(rows).split()).split("─")[0].strip() or box.getvalue()
        raise InputError(f"{cause} (see {program} --help)") from None


def with_settings(config: type, others: type, *, many: bool = False) -> Any:
    """A dataclass of `others`' flags and, unchecked, `config`'s. With `many`, each of those takes a list."""
    lists = [(f.name, tuple[f.type, ...], (f.default,)) for f in dataclasses.fields(config)]  # type: ignore[name-defined]
    return dataclasses.make_dataclass(
        "Flags",
        lists if many else [],
        bases=(config, others),  # which also lend their help texts
        namespace={"__post_init__": lambda _: None, "__module__": __name__},
        frozen=True,
        kw_only=True,
    )


def settings(flags: Any, config: type) -> dict[str, Any]:
    return {field.name: getattr(flags, field.name) for field in dataclasses.fields(config)}
