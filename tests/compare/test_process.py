import os
import sys
from collections.abc import Callable
from functools import partial

import pytest

from eqsat_opt.compare.process import Failed, isolated
from tests.compare import fakes


def test_the_value_comes_from_another_process() -> None:
    assert isolated(os.getpid, 60).value != os.getpid()


@pytest.mark.parametrize(
    ("call", "timeout", "message"),
    [
        (fakes.raises, 60, "^ValueError: two lines$"),
        (fakes.crashes, 60, r"^crashed \(.*\): last words$"),
        (partial(sys.exit, 0), 60, r"^crashed \(exit status 0\)$"),
        (fakes.hangs, 0.2, "^timed out after 0.2 s$"),
    ],
)
def test_every_failure_is_one_line(call: Callable[[], None], timeout: float, message: str) -> None:
    with pytest.raises(Failed, match=message):
        isolated(call, timeout)


@pytest.mark.skipif(sys.platform == "win32", reason="no resource module")
def test_peak_memory_is_the_childs_alone() -> None:
    ballast = b"x" * 200_000_000
    assert 0 < (isolated(os.getpid, 60).peak_bytes or 0) < len(ballast)
