"""The profiler in a process of its own, so that a crash or a hang in the runtime loses one probe."""

import faulthandler
import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from eqsat_opt.costs.faults import Lost, may_pass, one_line
from eqsat_opt.costs.notation import oldest_opset
from eqsat_opt.costs.profiler import Profiler
from eqsat_opt.costs.signature import Signature
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.target import Target

Question = Literal["paced_prices", "fuses", "pace"]
_HANG_SECONDS = 120
_KEEP_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28))
"""Otherwise glibc hands each probe's memory back to the system, and the next one faults it in again."""


class Worker:
    """Starts on the first question, and again after a crash. Unlike `multiprocessing`, it never imports `__main__`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, question: Question, *about: Signature) -> Any:
        """The profiler's answer; None if the runtime rejects the signature."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        answer = self._exchange((question, about))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="eqsat-opt-", ignore_cleanup_errors=True)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_KEEP_MEMORY
            | {"ORT_DISABLE_TELEMETRY": "1"}
            | dict(os.environ)
            | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C must not look like a crash.
        )
        self._stop = weakref.finalize(self, _end, self._process, folder)
        try:
            fault = self._exchange((self._target, Path(folder.name)))
        except Lost:
            fault = "the runtime crashed"
        if fault:
            self._stop()
            raise EqsatError(f"cannot measure on target {self._target.name!r}: {fault}")

    def _exchange(self, message: object) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        try:
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BaseException as error:
            self._stop()  # After Ctrl-C too: the late answer would be taken for the next question's.
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise Lost from None
            raise


def _end(process: subprocess.Popen[bytes], folder: tempfile.TemporaryDirectory[str]) -> None:
    process.kill()
    with suppress(OSError):
        process.communicate()
    folder.cleanup()


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print.

    def reply(answer: object) -> None:
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers)
        answers.flush()

    def receive() -> Any:
        message = pickle.load(sys.stdin.buffer)  # Raises, and so ends this process, once the parent is gone.
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        return message

    try:
        profiler = Profiler(*receive())
    except Exception as error:
        reply(one_line(error))
        return
    reply(None)
    while True:
        question, about = receive()
        reply(profiler.pace() if question == "pace" else _answer(profiler, question, *about))


def _answer(profiler: Profiler, question: Question, signature: Signature) -> Any:
    """None for a refusal, and an exception for the parent to raise if the failure says nothing of the signature."""
    try:
        return getattr(profiler, question)(signature)
    except Exception as error:
        if profiler.works(signature.opset):
            return Lost() if may_pass(error) else None
        if not profiler.works():
            return EqsatError(f"the target stopped working: {one_line(error)}")
    # The runtime lacks the model's opset. Other models share the answer, at any opset since the ops last changed.
    older = (opset for opset in range(signature.opset - 1, oldest_opset(signature) - 1, -1) if profiler.works(opset))
    return _answer(profiler, question, signature._replace(opset=opset)) if (opset := next(older, 0)) else Lost()
