"""Make users' text and libraries' messages fit to print."""

_MAX_MESSAGE_LENGTH = 200


def printable(text: str) -> str:
    r"""Return the text with its control characters escaped.

    >>> print(printable("a\tb"))
    a\tb
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def in_one_line(error: BaseException) -> str:
    """Return the start of an error's message as one line, or its type if it has no message."""
    return " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH] or type(error).__name__
