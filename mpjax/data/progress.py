"""Progress on standard error: a bar on a terminal, and a line every tenth elsewhere."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

QUIET_SECONDS = 1.0
"""The least time between two lines in a log, and before the first."""


class Bar:
    """A context manager with the part of tqdm's interface that pooch calls."""

    def __init__(
        self, description: str, total: int = 0, *, in_logs: bool = True, hidden: bool = False
    ) -> None:
        self.total = total
        self._description = description
        self._done = self._logged = 0
        self._logged_at = time.monotonic()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._live = self._console.is_terminal and not hidden
        self._in_logs = in_logs and not hidden
        columns = TextColumn(description), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        self._progress = Progress(*columns, console=self._console, transient=True, redirect_stdout=False)
        self._task = self._progress.add_task(description, total=total or None)

    def __enter__(self) -> Self:
        if self._live:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, amount: int) -> None:
        self._done += amount
        if self._live:
            self._progress.update(self._task, completed=self._done, total=self.total or None)
        elif (
            self._in_logs
            and self._logged + self.total / 10 <= self._done <= self.total
            and time.monotonic() - self._logged_at >= QUIET_SECONDS
        ):
            self._logged, self._logged_at = self._done, time.monotonic()
            self._console.print(f"{self._description}: {self._done / self.total:.0%}")

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        if self._live:
            self._progress.stop()
