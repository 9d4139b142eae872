"""Tells a runtime's refusal of a probe, which holds for good, from a fault that may pass."""

import re
import subprocess
from collections.abc import Callable, Sequence
from typing import TypeVar

_Q = TypeVar("_Q")
_A = TypeVar("_A")
_OUT_OF_MEMORY = re.compile(
    r"bad[_ ]alloc|out[_ ]of[_ ]\w*[_ ]?memory|(failed|unable) to allocate|cannot allocate|alloc(ation)?[_ ]failed"
    r"|(insufficient|not enough) memory|available memory of",
    re.IGNORECASE,
)


class Lost(Exception):
    """The probe gave no answer, for a reason that may pass."""


def may_pass(error: Exception) -> bool:
    if isinstance(error, subprocess.CalledProcessError) and error.returncode < 0:  # A signal ended the command.
        return True
    passing = Lost | MemoryError | OSError | subprocess.TimeoutExpired
    return isinstance(error, passing) or bool(_OUT_OF_MEMORY.search(str(error)))


def in_halves(
    ask: Callable[[Sequence[_Q]], Sequence[_A]], questions: Sequence[_Q], failed: Callable[[_Q, Exception], _A]
) -> list[_A]:
    """Asks all at once. If that raises, it asks each half, down to the questions that are at fault."""
    try:
        return list(ask(questions)) if questions else []
    except Exception as error:
        if len(questions) == 1:
            return [failed(questions[0], error)]
    middle = len(questions) // 2
    return in_halves(ask, questions[:middle], failed) + in_halves(ask, questions[middle:], failed)


def refused(_: object, error: Exception) -> None:
    """No answer, if the error is a refusal."""
    if may_pass(error):
        raise error


def one_line(message: object) -> str:
    """Without a terminal's colours."""
    return " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(message)).split())[:600]
