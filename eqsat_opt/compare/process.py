"""Calls a function in a process of its own, so that a crash or a hang is only an exception."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import cloudpickle

T = TypeVar("T")


class Failed(Exception):
    """The call raised, crashed or ran out of time. The message is one line."""


@dataclass(frozen=True)
class Finished(Generic[T]):
    value: T
    seconds: float
    """For the whole process, start-up included."""
    peak_bytes: int | None


def isolated(call: Callable[[], T], timeout: float) -> Finished[T]:
    """`call` travels by pickle, which may hold a runtime that a script defines."""
    with tempfile.TemporaryDirectory() as folder:
        request, reply, log = (Path(folder, name) for name in ("request", "reply", "log"))
        request.write_bytes(cloudpickle.dumps(call))
        start = time.perf_counter()
        # Not multiprocessing: its children import the caller's main module, which would count in their time and memory.
        status = _run([sys.executable, "-P", "-m", __name__, str(request), str(reply)], log, timeout)
        seconds = time.perf_counter() - start
        if status or not reply.exists():
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            last_words = log.read_text(errors="replace").strip().splitlines()[-1:]
            raise Failed(_one_line(": ".join([f"crashed ({cause})", *last_words])))
        value, error, peak_bytes = pickle.loads(reply.read_bytes())
    if error:
        raise Failed(error)
    return Finished(value, seconds, peak_bytes)


def _run(command: list[str], log: Path, timeout: float) -> int:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
        )
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        raise Failed(f"timed out after {timeout:g} s") from None
    finally:
        # The whole group: a helper process left running would disturb the timings that follow.
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                child.kill()
            else:
                os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 300 else line[:297] + "..."


def _peak_bytes() -> int | None:
    """The most memory that this process, or any one of its children, has held."""
    if sys.platform == "win32":
        return None
    import resource

    own, children = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    if sys.platform == "darwin":
        return max(own, children)
    with suppress(OSError, IndexError):  # Linux starts ru_maxrss at the parent's peak
        own = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return max(own, children) * 1024


def _serve(request: Path, reply: Path) -> None:
    value = error = None
    try:
        value = pickle.loads(request.read_bytes())()
    except Exception as cause:
        error = _one_line(f"{type(cause).__name__}: {cause}")
    reply.write_bytes(pickle.dumps((value, error, _peak_bytes())))


if __name__ == "__main__":
    _serve(*map(Path, sys.argv[1:]))
