"""The error that the command line reports in one line; any other exception is a bug."""


class InputError(ValueError):
    """Data, a setting or a run folder that mpjax cannot use. The message names the cause."""


USERS_CODE = "This came from your own objective or model."
"""The note on an exception that keeps its traceback, whatever its kind."""


def is_from_users_code(error: BaseException) -> bool:
    return USERS_CODE in getattr(error, "__notes__", ())
