"""Times kernels on the CPU with ONNX Runtime's profiler, as they would run inside a model."""

import functools
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnxruntime as ort

from eqsat_opt.costs.compose import op, tensor, then
from eqsat_opt.costs.figures import Figure, measure, repeat, summarize
from eqsat_opt.costs.inspector import Kernels
from eqsat_opt.costs.probes import Probe, Setup, model_of
from eqsat_opt.costs.sessions import Sessions, kernel_runs
from eqsat_opt.costs.work import nbytes, weight_bytes
from eqsat_opt.ops import RESHAPES
from eqsat_opt.runtimes.sampler import stopwatch

_FEW_BYTES, _CORE_CACHE_BYTES, _MANY_BYTES = 2**14, 2**21, 2**25
_CALIBRATION_STEPS = 64
_NEIGHBOURS = 4
# A thread's own clock ticks too coarsely on Windows to show whether it was interrupted.
_thread_time = time.perf_counter if sys.platform == "win32" else time.thread_time


class HostClock:
    def __init__(self, sessions: Sessions) -> None:
        self._scratch = np.ones(_MANY_BYTES, np.uint8)
        # A chain of the smallest kernels shows what one really takes, and what the profiler adds to it.
        one = op("Neg", tensor(1))
        many = functools.reduce(lambda chain, _: then(chain, "Neg", -1), range(_CALIBRATION_STEPS), one)
        short, long, probe = sessions.timer(one), sessions.timer(many), Probe(Setup(many))
        real = min(measure(long).micros for _ in range(3)) - measure(short).micros
        self._floor = max(0.05, real / _CALIBRATION_STEPS)
        trials = [self._runs(probe, sessions.open(model_of([probe]), profile=True))[0] for _ in range(3)]
        profiled = min(summarize(list(map(sum, runs))).micros for runs in trials)
        self._overhead = max(0.0, profiled / (_CALIBRATION_STEPS + 1) - self._floor)

    def time(
        self, probes: Sequence[Probe], session: ort.InferenceSession, built: onnx.ModelProto, kernels: Sequence[Kernels]
    ) -> list[Figure]:
        """One probe at a time, since each needs the caches to itself."""
        (probe,), signature = probes, probes[0].signature
        skipped = {node.name for node in built.graph.node} - {node.name for node in kernels[0]}
        steps = (signature.alone(step).tensors for step in signature.steps)
        passing = _NEIGHBOURS * max(sum(nbytes(each) for each in tensors if not each.constant) for tensors in steps)
        if weight_bytes(signature) >= _FEW_BYTES:  # No model finds its weights in the core's own cache.
            passing = max(passing, _CORE_CACHE_BYTES)
        runs, shares = self._runs(probe, session, skipped, passing)
        totals = [sum(max(micros - self._overhead, self._floor) for micros in run) for run in runs]
        return [undisturbed(totals, shares)]

    def _runs(
        self, probe: Probe, session: ort.InferenceSession, skipped: Collection[str] = (), passing: int = 0
    ) -> tuple[list[list[float]], list[float]]:
        """For each run, its kernels' times, and the share of it for which this thread had a processor."""
        shares = []

        def run() -> float:
            # As in a model, other kernels have passed through the cache, and the inputs were just computed.
            self._scratch[:passing] += 1
            for feed in probe.feeds.values():
                feed.reshape(-1).view(np.uint8).max(initial=0)
            busy = _thread_time()
            micros, _ = stopwatch(lambda: session.run(None, probe.feeds))
            shares.append(min(1.0, (_thread_time() - busy) * 1e6 / micros))
            return micros

        runs = len(repeat(run))
        durations: dict[str, list[float]] = defaultdict(list)
        for kernel in kernel_runs(session):
            if kernel.name not in skipped:
                # A view copies only when it makes a graph output, as it may in a probe.
                durations[kernel.name].append(0 if kernel.op_type in RESHAPES else kernel.micros)
        return [[times[run] for times in durations.values()] for run in range(-runs, 0)], shares[-runs:]


def undisturbed(samples: Sequence[float], shares: Sequence[float]) -> Figure:
    """Leaves out the samples from runs that had the processor for only a share of their time, or else scales them."""
    pairs = list(zip(samples, shares, strict=True))
    whole = [sample for sample, share in pairs if share > 0.98]
    if whole:
        return summarize(whole)
    scaled = [sample * share for sample, share in pairs]  # These err both ways: another kernel may have lost the time.
    return Figure(statistics.median(scaled), summarize(scaled).spread)
