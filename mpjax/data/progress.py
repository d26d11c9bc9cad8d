"""Shows progress on standard error, when that is a terminal."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, track

T = TypeVar("T")


def tracked(items: Iterable[T], description: str) -> Iterable[T]:
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, description, console=console, transient=True)


@contextlib.contextmanager
def bar(shown: bool) -> Iterator[Callable[..., None]]:
    """Yield rich's `Progress.update` for one bar, for work whose length is known only as it goes."""
    console = Console(stderr=True)
    hidden = not (shown and console.is_terminal)
    with Progress(
        console=console, transient=True, disable=hidden, redirect_stdout=sys.stdout.isatty()
    ) as progress:
        yield functools.partial(progress.update, progress.add_task("", total=None))
