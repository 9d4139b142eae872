"""The one error that users see."""


class EqsatError(Exception):
    """A fault in the user's input or environment. Its message is one line that names the cause."""


def root_cause(error: BaseException) -> str:
    """A library's error as one line."""
    while error.__cause__ is not None:
        error = error.__cause__
    message = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else str(error)
    return " ".join(message.split())[:300]
