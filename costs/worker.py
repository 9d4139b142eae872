"""The profiler in a process of its own, so that a crash or a hang in the runtime loses one probe."""

import faulthandler
import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, Literal

import cloudpickle

from eqsat_opt.costs.faults import Lost, in_halves, may_pass, one_line
from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.memory import Memory
from eqsat_opt.costs.notation import oldest_opset
from eqsat_opt.costs.pace import Paced, yardstick
from eqsat_opt.costs.probes import COMMON_OPSET
from eqsat_opt.costs.profiler import profiler_for
from eqsat_opt.costs.signature import Signature
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.target import Target

Question = Literal["prices", "fuses"]
_HANG_SECONDS = 120
_ENVIRONMENT = {
    # Otherwise glibc hands each probe's memory back to the system, and the next one faults it in again.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**28)),
    "ORT_DISABLE_TELEMETRY": "1",
}


class Worker:
    """Starts on the first question, and again after a crash. Unlike `multiprocessing`, it never imports `__main__`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._process: subprocess.Popen[bytes] | None = None

    @functools.cached_property
    def batch(self) -> int:
        """How many signatures it is best asked about at once."""
        return int(self._call("batch"))

    def ask(self, question: Question, signatures: Sequence[Signature]) -> list[Any]:
        """For each signature the answer, None if the runtime rejects it, or a `Lost`."""
        try:
            return list(self._call("answers", question, signatures))
        except Lost as lost:
            return [lost] if len(signatures) == 1 else [self.ask(question, [each])[0] for each in signatures]

    def pace(self) -> float:
        return float(self._call("pace"))

    def memory(self) -> Memory:
        return Memory(*self._call("memory"))

    def _call(self, *message: object) -> Any:
        if self._process is None or self._process.poll() is not None:
            self._start()
        if isinstance(answer := self._exchange(pickle.dumps(message)), Exception):
            raise answer
        return answer

    def _start(self) -> None:
        try:
            target = cloudpickle.dumps(self._target)  # A user's runtime may be defined in a script or a notebook.
        except (TypeError, pickle.PicklingError) as error:
            advice = "open what can't be pickled in its `load`"
            raise EqsatError(f"cannot send the runtime to the profiler's process ({error}): {advice}") from error
        folder = tempfile.TemporaryDirectory(prefix="eqsat-opt-", ignore_cleanup_errors=True)
        with (log := Path(folder.name, "log")).open("wb") as printed:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", folder.name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=printed,
                env=_ENVIRONMENT | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C must not look like a crash.
            )
        self._stop = weakref.finalize(self, _end, self._process, folder)
        try:
            fault = self._exchange(target)
        except Lost:
            fault = "the runtime crashed"
        if fault:
            # A library that fails to load is named only in what the runtime prints.
            last_words = one_line("".join(log.read_text(errors="replace").splitlines(keepends=True)[-3:]))
            self._stop()
            raise EqsatError(f"cannot measure on target {self._target.name!r}: {fault} {last_words}".strip())

    def _exchange(self, message: bytes) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(message)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except BaseException as error:
            _kill(self._process)  # After Ctrl-C too: the late answer would be taken for the next question's.
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise Lost from None
            raise


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()


def _end(process: subprocess.Popen[bytes], folder: tempfile.TemporaryDirectory[str]) -> None:
    _kill(process)
    folder.cleanup()


class Server:
    """What answers in the worker's process."""

    def __init__(self, place: Workplace) -> None:
        self._target, self._profiler = place.target, profiler_for(place)

    def batch(self) -> int:
        return self._profiler.batch

    def pace(self) -> float:
        return round(yardstick(), 2) if self._target.is_this_processor else 0.0

    def memory(self) -> Memory:
        return Memory.measure(self._target.identity().threads)

    def answers(self, question: Question, signatures: Sequence[Signature]) -> list[Any]:
        def ask(some: Sequence[Signature]) -> Sequence[Any]:
            if question == "fuses":
                return self._profiler.fuses(some)
            prices, pace = self._profiler.prices(some), self.pace()
            return [Paced(ways, pace if ways else 0.0) for ways in prices]

        def failed(signature: Signature, error: Exception) -> Any:
            if self._runs_opset(signature.opset):
                return Lost() if may_pass(error) else None
            if not self._runs_opset(COMMON_OPSET):
                raise EqsatError(f"the target stopped working: {one_line(error)}")
            # Models of any opset since the ops last changed share the answer, so another can give it.
            older = range(signature.opset - 1, oldest_opset(signature) - 1, -1)
            opset = next(filter(self._runs_opset, older), None)
            return in_halves(ask, [signature._replace(opset=opset)], failed)[0] if opset else Lost()

        return in_halves(ask, signatures, failed)

    def _runs_opset(self, opset: int) -> bool:
        try:
            self._profiler.run_sound(opset)
        except Exception:
            return False
        return True


def serve() -> None:
    folder = tempfile.tempdir = sys.argv[1]  # Whatever a crash leaves there goes with the folder.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Drivers print.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A command that a runtime starts may read.
    armed = -inf

    def heartbeat() -> None:
        nonlocal armed
        if time.monotonic() > armed + 1:  # Each time starts a thread.
            armed = time.monotonic()
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)

    def reply(answer: object) -> None:
        nonlocal armed
        armed = -inf
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers)
        answers.flush()

    try:
        heartbeat()
        server = Server(Workplace(pickle.load(questions), Path(folder), heartbeat))
    except Exception as error:
        reply(one_line(error) or type(error).__name__)
        return
    reply(None)
    while True:
        method, *arguments = pickle.load(questions)  # Raises, and so ends this process, once the parent is gone.
        heartbeat()
        try:
            reply(getattr(server, method)(*arguments))
        except EqsatError as error:
            reply(error)
