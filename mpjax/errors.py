"""The error that the command line reports in one line; any other exception is a bug."""

import re


class InputError(ValueError):
    """Data, a setting or a run folder that mpjax cannot use. The message names the cause."""


USERS_CODE = "This came from your own objective or model."
"""The note on an exception that keeps its traceback, whatever its kind."""


def is_from_users_code(error: BaseException) -> bool:
    return USERS_CODE in getattr(error, "__notes__", ())


def is_out_of_memory(error: BaseException) -> bool:
    """JAX has no class for it, and says so in a `RuntimeError` or a `ValueError`; a TPU only by its code."""
    from_jax = isinstance(error, RuntimeError | ValueError) and not isinstance(error, InputError)
    said = re.search("RESOURCE_EXHAUSTED|out of memory", str(error), re.IGNORECASE)
    return isinstance(error, MemoryError) or (from_jax and said is not None)
