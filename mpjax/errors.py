"""The error that the command line reports in one line; any other exception is a bug."""

import re


class InputError(ValueError):
    """Data, a setting or a run folder that mpjax cannot use. The message names the cause."""


USERS_CODE = "This came from your own objective or model."
"""The note added to an exception from a user's function, so that the command line prints its traceback."""


def is_from_users_code(error: BaseException) -> bool:
    return USERS_CODE in getattr(error, "__notes__", ())


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the host or a device ran out of memory."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, InputError) or not isinstance(error, RuntimeError | ValueError):
        return False
    # JAX has no exception class for this, and a TPU's message gives only the status code.
    return re.search("RESOURCE_EXHAUSTED|out of memory", str(error), re.IGNORECASE) is not None
