"""The error that the command line reports in one line; any other exception is a bug."""


class InputError(ValueError):
    """Data, a setting or a run folder that mpjax cannot use. The message names the cause."""
