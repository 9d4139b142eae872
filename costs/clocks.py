"""Two ways to time some of the kernels in a probe, as they would run inside a model."""

import functools
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from math import hypot

import numpy as np
import onnx
import onnxruntime as ort

from eqsat_opt.costs import probes
from eqsat_opt.costs.compose import INT64, ints, op, tensor, then
from eqsat_opt.costs.figures import Figure, measure, repeat, summarize
from eqsat_opt.costs.probes import Probe
from eqsat_opt.costs.sessions import Sessions, kernel_runs
from eqsat_opt.costs.signature import Operand, Signature
from eqsat_opt.costs.work import VIEWS, nbytes, weight_bytes
from eqsat_opt.runtimes.providers import full_name
from eqsat_opt.runtimes.sampler import stopwatch

_FEW_BYTES, _SOME_BYTES, _MANY_BYTES = 2**14, 2**18, 2**27
_CALIBRATION_STEPS = 64
_NEIGHBOURS = 4
_COPIES_MICROS = 5_000
# A thread's own clock ticks too coarsely on Windows to show whether it was interrupted.
_thread_time = time.perf_counter if sys.platform == "win32" else time.thread_time


class HostClock:
    """Reads the runtime's profiler."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._scratch = np.ones(_MANY_BYTES // 2, np.uint8)
        # A chain of the smallest kernels shows what one really takes, and what the profiler adds to it.
        one = op("Neg", tensor(1))
        many = probes.build(functools.reduce(lambda chain, _: then(chain, "Neg", -1), range(_CALIBRATION_STEPS), one))
        short, long = sessions.timer(probes.build(one)), sessions.timer(many)
        real = min(measure(long).micros for _ in range(3)) - measure(short).micros
        self._floor = max(0.05, real / _CALIBRATION_STEPS)
        trials = [self._kernels(many, sessions.open(many, profile=True)) for _ in range(3)]
        profiled = min(sum(kernel.micros for kernel in trial) for trial in trials)
        self._overhead = max(0.0, profiled / (_CALIBRATION_STEPS + 1) - self._floor)

    def time(
        self,
        signature: Signature,
        probe: Probe,
        session: ort.InferenceSession,
        built: onnx.ModelProto,
        kernels: Sequence[onnx.NodeProto],
    ) -> Figure:
        skipped = {node.name for node in built.graph.node} - {node.name for node in kernels}
        steps = (signature.alone(step).tensors for step in signature.steps)
        activations = max(sum(nbytes(each) for each in tensors if not each.constant) for tensors in steps)
        # A repeated probe finds its weights in the cache, where a model has to fetch them from memory. Emptying the
        # cache takes a while, so for few weights the fetch is computed.
        weights = weight_bytes(signature)
        timings = self._kernels(probe, session, skipped, activations, cold=weights >= _SOME_BYTES)
        micros = sum(max(each.micros - self._overhead, self._floor) for each in timings)
        if _FEW_BYTES <= weights < _SOME_BYTES and micros:
            micros += weights * self._micros_per_byte
        return Figure(micros, hypot(*(each.spread for each in timings)))

    def _kernels(
        self,
        probe: Probe,
        session: ort.InferenceSession,
        skipped: Collection[str] = (),
        activations: int = 0,
        cold: bool = False,
    ) -> list[Figure]:
        def as_in_a_model() -> None:
            """Kernels of like size have passed through the cache, and the inputs were just computed."""
            if cold:
                self._scratch.view(np.uint64).max()
            self._scratch[: _NEIGHBOURS * activations] += 1
            for feed in probe.feeds.values():
                feed.reshape(-1).view(np.uint8).max(initial=0)

        shares = []

        def run() -> float:
            as_in_a_model()
            busy = _thread_time()
            micros, _ = stopwatch(lambda: session.run(None, probe.feeds))
            shares.append(min(1.0, (_thread_time() - busy) * 1e6 / micros))
            return micros

        runs = len(repeat(run))
        durations: dict[str, list[float]] = defaultdict(list)
        for kernel in kernel_runs(session):
            if kernel.name not in skipped:
                # A view copies only when it makes a graph output, as it may in a probe.
                durations[kernel.name].append(0 if kernel.op_type in VIEWS else kernel.micros)
        return [undisturbed(times[-runs:], shares[-runs:]) for times in durations.values()]

    @functools.cached_property
    def _micros_per_byte(self) -> float:
        reading = op("ReduceSum", tensor(1024, _MANY_BYTES // 4096), ints(1))
        return measure(self._sessions.timer(probes.build(reading))).micros / _MANY_BYTES


def undisturbed(samples: Sequence[float], shares: Sequence[float]) -> Figure:
    """Leaves out the samples from runs that had the processor for only a share of their time, or else scales them."""
    pairs = list(zip(samples, shares, strict=True))
    whole = [sample for sample, share in pairs if share > 0.98]
    return summarize(whole or [sample * share for sample, share in pairs])


class DeviceClock:
    """Times what further copies of the kernels add to a run of the runtime's own graph.

    A device works behind the host's back, so the profiler sees only how long it takes to queue a kernel. In this
    difference, the transfers and the final wait cancel.
    """

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    def time(
        self,
        signature: Signature,
        probe: Probe,
        session: ort.InferenceSession,
        built: onnx.ModelProto,
        kernels: Sequence[onnx.NodeProto],
    ) -> Figure:
        session.run(None, probe.feeds)
        providers = {kernel.provider for kernel in kernel_runs(session)}
        if not kernels:
            return Figure(0.0, 0.0)
        base = self._wall(probe, built)
        copies = min(32, max(1, round(_COPIES_MICROS / base.micros)))
        more = self._wall(probe, _with_copies(built, kernels, copies))
        trip = Figure(0.0, 0.0) if full_name(self._sessions.target.name) in providers else self._round_trip(signature)
        micros, spread = max(0.0, more.micros - base.micros) / copies, (more.spread + base.spread) / copies
        return Figure(micros + trip.micros, hypot(spread, trip.spread))

    def _wall(self, probe: Probe, built: onnx.ModelProto) -> Figure:
        return measure(self._sessions.timer(probe._replace(model=built.SerializeToString()), optimize=False))

    def _round_trip(self, signature: Signature) -> Figure:
        """Alone, an op that is handed back to the CPU finds its data there. In a model, it has to fetch them."""
        moved = [operand for operand in signature.operands if not _is_on_host(operand)]
        if not moved or VIEWS.issuperset(signature.op_types):
            return Figure(0.0, 0.0)
        each_way = sum(map(nbytes, (*moved, *signature.steps[-1].outputs))) // 2
        return measure(self._sessions.timer(probes.build(op("Neg", tensor(each_way // 4 + 1)))))


def _is_on_host(operand: Operand) -> bool:
    """Constants are, and so are shapes and axes."""
    return operand.constant or operand.values is not None or (operand.dtype == INT64 and len(operand.shape) < 2)


def _with_copies(built: onnx.ModelProto, kernels: Sequence[onnx.NodeProto], copies: int) -> onnx.ModelProto:
    longer = onnx.ModelProto()
    longer.CopyFrom(built)
    made = {name for kernel in kernels for name in kernel.output if name}
    for copy in range(copies):
        for kernel in kernels:
            node = longer.graph.node.add()
            node.CopyFrom(kernel)
            node.name = f"{kernel.name}_copy{copy}"
            for names in (node.input, node.output):
                names[:] = [f"{name}_copy{copy}" if name in made else name for name in names]
    return longer
