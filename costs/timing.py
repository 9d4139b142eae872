"""Two clocks for the kernels of a probe: the runtime's profiler on a CPU, and added copies on a device."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime as ort

from eqsat_opt.costs.work import VIEWS

_MOST_RUNS = 15
_BUDGET_MICROS = 20_000
_HEAVY_MICROS = 30_000
_STEADY = 0.015
_KERNEL = "_kernel_time"
# A thread's own clock ticks too coarsely on Windows to show whether it was interrupted.
_thread_time = time.perf_counter if sys.platform == "win32" else time.thread_time


class Timing(NamedTuple):
    micros: float
    spread: float


class Run(NamedTuple):
    micros: float
    share: float
    """The part of it for which this thread had a processor."""


def summarize(samples: Sequence[float]) -> Timing:
    """Noise only adds time, so the faster half is the figure, and its distance to the rest the doubt."""
    ordered = sorted(samples)
    fast = statistics.fmean(ordered[: (len(ordered) + 1) // 2])
    return Timing(fast, ordered[len(ordered) * 2 // 3] - ordered[0])


def repeat(run: Callable[[], object]) -> list[Run]:
    """Warms up, then runs until the times are steady or the budget is spent."""
    run()
    runs: list[Run] = []
    while True:
        thread, start = _thread_time(), time.perf_counter()
        run()
        elapsed = time.perf_counter() - start
        runs.append(Run(elapsed * 1e6, min(1.0, (_thread_time() - thread) / elapsed)))
        micros, spread = summarize([each.micros for each in runs])
        if len(runs) < (2 if micros > _HEAVY_MICROS else 3 if micros > 300 else 7):
            continue
        if spread <= _STEADY * micros + 1 or len(runs) == _MOST_RUNS or len(runs) * micros > _BUDGET_MICROS:
            return runs


def wall(run: Callable[[], object]) -> Timing:
    return summarize([each.micros for each in repeat(run)])


def providers(session: ort.InferenceSession) -> set[str]:
    """Those that ran a kernel of a profiling session."""
    return {event["args"]["provider"] for event in _kernel_events(session)}


def profiled(session: ort.InferenceSession, runs: list[Run], skipped: Collection[str]) -> list[Timing]:
    """The time of each kernel, but for those named in `skipped`, over a profiling session's last runs."""
    durations: dict[str, list[float]] = {}
    for event in _kernel_events(session):
        if (name := event["name"].removesuffix(_KERNEL)) not in skipped:
            # A view copies only when it makes a graph output, as it may in a probe.
            durations.setdefault(name, []).append(0 if event["args"]["op_name"] in VIEWS else event["dur"])
    # Runs that lost the processor are left out. If all did, the time that they lost is.
    whole = [index for index, run in enumerate(runs) if run.share > 0.98]
    return [
        summarize([times[i - len(runs)] for i in whole] or [times[i - len(runs)] * r.share for i, r in enumerate(runs)])
        for times in durations.values()
    ]


def replayed(
    start: Callable[[bytes], Callable[[], Any]], built: onnx.ModelProto, kernels: Sequence[onnx.NodeProto]
) -> Timing:
    """What further copies of `kernels` add to a run of the runtime's own graph.

    A device works behind the host's back, so the profiler sees only how long it takes to queue a kernel. In this
    difference, the transfers and the final wait cancel.
    """
    base = wall(start(built.SerializeToString()))
    copies = min(32, max(1, round(_BUDGET_MICROS / 4 / base.micros)))
    longer = onnx.ModelProto()
    longer.CopyFrom(built)
    made = {name for kernel in kernels for name in kernel.output}
    for copy in range(copies):
        for kernel in kernels:
            node = longer.graph.node.add()
            node.CopyFrom(kernel)
            node.name = f"{kernel.name}_copy{copy}"
            for names in (node.input, node.output):
                names[:] = [f"{name}_copy{copy}" if name in made else name for name in names]
    more = wall(start(longer.SerializeToString()))
    return Timing(max(0.0, more.micros - base.micros) / copies, (more.spread + base.spread) / copies)


def _kernel_events(session: ort.InferenceSession) -> list[dict[str, Any]]:
    path = Path(session.end_profiling())
    events = json.loads(path.read_bytes())
    path.unlink()
    return [event for event in events if event["cat"] == "Node" and event["name"].endswith(_KERNEL)]
