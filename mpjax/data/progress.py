"""Progress on standard error, when that is a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def tracked(items: Iterable[T], description: str, total: float | None = None) -> Iterable[T]:
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True) if console.is_terminal else items
