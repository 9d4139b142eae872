"""Tells a runtime's refusal of a probe, which holds for good, from a fault that may pass."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def unless_refused() -> Iterator[None]:
    """Ends the block quietly on a refusal."""
    try:
        yield
    except Exception as error:
        if may_pass(error):
            raise


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:600] or type(error).__name__
