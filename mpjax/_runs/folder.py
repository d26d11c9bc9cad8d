"""A run's folder: its records, its lock and its checkpoints."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from mpjax._core import files, processes
from mpjax._runs import checkpoints, locks, records, upgrade
from mpjax._runs.checkpoints import Arrays, Checkpoint
from mpjax._runs.recipe import Choices, Recipe
from mpjax._runs.records import Json
from mpjax.errors import InputError

CONFIG, METRICS, HASHES = "config.json", "metrics.jsonl", "example-hashes.npz"
SNAPSHOT = "snapshot.msgpack"  # the state between two checkpoints that lie far apart
# The file that records each way to end. The last is that of one attempt: the next may have a larger machine.
ENDINGS = {"finished": "summary.json", "diverged": "diverged.json", "out of memory": "out-of-memory.json"}
STATUSES = [*ENDINGS, "unfinished"]  # of two copies of a run, the earlier counts

# A folder that holds only these is still free for a new run.
_BEFORE_CONFIG = {files.OUTPUT_MARKER, HASHES, locks.LOCK, ".partial", "config.json.partial"}
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}

Method = TypeVar("Method", bound=Callable)


def _by_leader(method: Method) -> Method:
    @functools.wraps(method)
    def shared(self: "RunFolder", *arguments: Any) -> Any:
        call = functools.partial(method, self, *arguments)
        return call() if self.alone else processes.from_leader(call)

    return cast(Method, shared)


class RunFolder:
    """All the processes of a job make the same calls, and only the leader touches the files.

    A folder that is opened `alone`, as a report does, involves no other process and no device.
    """

    def __init__(self, path: Path, *, alone: bool = False) -> None:
        self.path, self.alone = path, alone

    @functools.cached_property
    @_by_leader
    def config(self) -> Json:
        """The content of `config.json`, in today's format."""
        stored = records.read_versioned(self.path / CONFIG)
        if stored is None:
            cause = f"holds no {CONFIG}" if self.path.is_dir() else "no such run folder"
            raise InputError(f"{self.path}: {cause}")
        if not all(isinstance(stored.get(part), dict) for part in ("settings", "data")):
            raise InputError(f"{self.path / CONFIG}: was not written by mpjax")
        return upgrade.run_config(stored)

    @functools.cached_property
    def recipe(self) -> Recipe:
        config = self.config
        try:
            return Recipe.from_json(config["settings"], self.facts["fingerprint"], config["origin"])
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.path}: a value is missing or malformed ({error})") from None

    @property
    def facts(self) -> Json:
        """What the run recorded of its data."""
        return self.config["data"]

    @property
    def choices(self) -> Choices:
        try:
            return Choices(**self.facts["choices"])
        except (LookupError, TypeError) as error:
            raise InputError(f"{self.path}: a value is missing or malformed ({error})") from None

    @_by_leader
    def is_begun(self) -> bool:
        return (self.path / CONFIG).exists()

    @_by_leader
    def holds_run(self) -> bool:
        """Return False if the folder is new or empty. Refuse one that holds anything but a run."""
        if self.is_begun():
            return True
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, not a folder; choose another --out")
        whole = {path.name for path in self.path.glob("*") if not path.name.endswith(files.PARTIAL)}
        others = whole - _BEFORE_CONFIG - _SYSTEM_FILES
        if others:
            raise InputError(f"{self.path}: holds other files, such as {min(others)!r}; choose another --out")
        return False

    @_by_leader
    def metrics(self) -> list[Json]:
        return records.read_lines(self.path / METRICS)

    @_by_leader
    def ending(self) -> tuple[str, Json]:
        """Return one of `STATUSES`, and what was recorded with it."""
        for status, name in ENDINGS.items():
            content = records.read(self.path / name)
            if content is not None:
                return status, content
        return "unfinished", {}

    def summary(self) -> Json | None:
        status, content = self.ending()
        return content if status == "finished" else None

    @_by_leader
    def hashes(self, which: str) -> np.ndarray | None:
        """Return the hashes of all that the run was "trained" on, or of the part that it "inherited"."""
        if not (self.path / HASHES).exists():
            return None
        try:
            with np.load(self.path / HASHES) as stored:
                return stored[which]
        except Exception as error:  # NumPy and zipfile raise many kinds
            raise InputError(f"{self.path / HASHES}: cannot be read; restore it from a copy") from error

    @_by_leader
    def saved_epochs(self) -> list[int]:
        return checkpoints.epochs(self.path)

    @_by_leader
    def checkpoint(self) -> Checkpoint | None:
        return checkpoints.read(self.path)

    @contextlib.contextmanager
    def locked(self, data: Path | None) -> Iterator[bool]:
        """Hold the lock, as `locks.locked` does. Inside the `data`, mark the folder as no class."""

        def lock() -> bool:
            checkpoints.check_path(self.path)
            if data is not None and data.expanduser().resolve() in self.path.resolve().parents:
                files.make_marked_folder(self.path)
            return stack.enter_context(locks.locked(self.path))

        with contextlib.ExitStack() as stack:
            yield processes.from_leader(lock)

    @contextlib.contextmanager
    def saving(self, resumed: int) -> Iterator[Callable[[int, Arrays], None]]:
        """Yield `save(epoch, arrays)`, as `checkpoints.saving` does."""
        if processes.is_leader():
            with checkpoints.saving(self.path, resumed) as save:
                yield save
        else:
            yield lambda epoch, arrays: None

    @_by_leader
    def begin(self, config: Json, trained: np.ndarray, inherited: np.ndarray) -> None:
        """Write a new run's config, and the hashes of its examples."""
        content = io.BytesIO()
        np.savez(content, trained=np.union1d(trained, inherited), inherited=inherited)
        records.replace(self.path / HASHES, content.getvalue())
        records.write(self.path / CONFIG, {"format_version": records.FORMAT_VERSION} | config)

    def resume(self, epoch: int) -> None:
        """Forget what came after this epoch. An epoch is logged before it is saved."""
        self._rewind(self.config, epoch)  # read by all, or the leader alone would have it cached

    @_by_leader
    def _rewind(self, config: Json, epoch: int) -> None:
        records.write(self.path / CONFIG, config | {"format_version": records.FORMAT_VERSION})
        records.write(self.path / METRICS, [line for line in self.metrics() if line.get("epoch", 0) <= epoch])
        (self.path / ENDINGS["out of memory"]).unlink(missing_ok=True)

    @_by_leader
    def log(self, metrics: Json) -> None:
        records.append(self.path / METRICS, metrics)

    @_by_leader
    def end(self, status: str, content: Json) -> None:
        if status == "finished":
            (self.path / ENDINGS["diverged"]).unlink(missing_ok=True)
        if status != "out of memory":
            (self.path / SNAPSHOT).unlink(missing_ok=True)
        records.write(self.path / ENDINGS[status], content)
