"""Import a user's own file or module, and mark the exceptions that come from its code."""

import contextlib
import functools
import hashlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from mpjax.errors import USERS_CODE, InputError


@contextlib.contextmanager
def marking_errors() -> Iterator[None]:
    """Mark any exception as the user's own, so that the command line keeps its traceback."""
    try:
        yield
    except Exception as error:
        error.add_note(USERS_CODE)
        raise


@contextlib.contextmanager
def importing_beside(source: str) -> Iterator[None]:
    """Look for imports first beside a .py file, or else in the working directory; and mark errors."""
    folder = Path(source).expanduser().resolve().parent if source.endswith(".py") else Path.cwd()
    sys.path.insert(0, str(folder))
    try:
        with marking_errors():
            yield
    finally:
        sys.path.remove(str(folder))


def import_source(source: str) -> ModuleType:
    """Import `FILE.py` or `package.module`."""
    if source.endswith(".py"):
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"no such file {source}")
        with importing_beside(source):
            return _run_file(path.resolve(), path.read_bytes())
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"{source} is neither a .py file nor a module's name")
    try:
        with importing_beside(source):
            return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if f"{source}.".startswith(f"{error.name}."):  # the source itself is missing, not one of its imports
            raise InputError(f"no module named {error.name}") from None
        raise


@functools.cache
def _run_file(path: Path, code: bytes) -> ModuleType:
    """Run a file once for each content. `importlib` could use stale bytecode of a file just edited."""
    module = ModuleType(f"_own_{hashlib.sha256(bytes(path) + code).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(code, str(path), "exec", dont_inherit=True), vars(module))
    return module
