"""The one error that users see."""


class EqsatError(Exception):
    """A fault in the user's input or environment. Its message is one line that names the cause."""
