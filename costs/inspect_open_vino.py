"""The kernels of OpenVINO's CPU plugin, from its runtime model and its performance counters."""

import functools
import re
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import onnx
from onnx import helper

from eqsat_opt.costs.compose import FLOAT
from eqsat_opt.costs.figures import Figure, summarize
from eqsat_opt.costs.inspector import Inspection, Inspector, Kernels, Workplace
from eqsat_opt.costs.layout import Converter, Layout
from eqsat_opt.costs.probes import Probe, feeds_of, model_of, nodes_for
from eqsat_opt.costs.signature import Operand, Signature
from eqsat_opt.runtimes.open_vino import OpenVinoSession, compile_model
from eqsat_opt.runtimes.sampler import Budget, sample, stopwatch

_NATIVE = re.compile(r"a(cd?b|Bcd?\d+b)")
"""oneDNN's tags for signals and images with their channels last, or in blocks."""
_DOMAIN = "native"
_LEAST_MICROS = 0.1
_BUDGET = Budget(min_rounds=3, max_rounds=8, seconds=0.05)


class OpenVinoInspector(Inspector):
    layout = Layout(Converter("", "Enter", frozenset()), Converter("", "Leave", frozenset()), _DOMAIN)
    most_probes = 32  # Compiling a model takes as long as some ten probes within it.
    most_bytes = 2**24  # They stay in the last cache, as a model's activations do.

    def __init__(self, place: Workplace) -> None:
        self._place, self.weights_folder = place, place.folder

    def inspect(self, probes: Sequence[Probe], timed: bool) -> Inspection:
        self._place.heartbeat()
        (path := self._place.folder / "probes.onnx").write_bytes(model_of(probes).SerializeToString())
        compiled = compile_model(self._place.target, path, PERF_COUNT="YES", ENABLE_CPU_PINNING="NO")
        inputs = [value.name for probe in probes for value in probe.graph.input]
        nodes = _kernels(compiled, inputs, [value.name for probe in probes for value in probe.graph.output])
        return Inspection([nodes_for(probe, nodes) for probe in probes], functools.partial(_time, compiled, probes))

    def may_be_native(self, operand: Operand) -> bool:
        return len(operand.shape) in (3, 4) and operand.dtype == FLOAT

    def wrappers(self, signature: Signature) -> set[str]:
        """Changes of precision, and copies into and out of kernels that would work in place."""
        return set() if {"Cast", "Transpose"}.intersection(signature.op_types) else {"Convert"}


def _kernels(compiled: Any, inputs: Sequence[str], outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """What runs for each inference, with the model's own names for its inputs and outputs."""
    model = compiled.get_runtime_model()
    ops = {op.get_friendly_name(): op for op in model.get_ordered_ops()}

    def fact(op: Any, name: str) -> str:
        return str(op.get_rt_info()[name].astype(str))

    def value(port: Any) -> tuple[str, int]:
        return port.get_node().get_friendly_name(), port.get_index()

    def layout_of(port: Any) -> str:
        layouts = fact(port.get_node(), "outputLayouts").split(",")  # Only one, if all outputs have it.
        return layouts[int(port.get_index()) % len(layouts)]

    def op_at(port: Any) -> Any:
        return ops[port.get_node().get_friendly_name()]

    names = {value(op_at(compiled.input(name)).output(0)): name for name in inputs}
    results = {value(op_at(port).input_value(0)): name for name, port in zip(outputs, compiled.outputs, strict=True)}
    nodes = []
    for name, op in ops.items():
        read = [port for port in op.input_values() if value(port) in names]
        if not read or (kind := fact(op, "layerType")) == "Output":  # Weights are prepared once.
            continue
        before, after = layout_of(read[0]), layout_of(op.output(0))
        if kind == "Reorder":
            kind = _reorder(before, after)
        domain = _DOMAIN if kind not in ("Enter", "Leave") and any(map(_NATIVE.fullmatch, (before, after))) else ""
        made = {value(port): results.get(value(port), f"{name}:{port.get_index()}") for port in op.outputs()}
        given = [names[value(port)] for port in read]
        nodes.append(helper.make_node(kind, given, list(made.values()), name, domain=domain))
        names |= made
    return nodes


def _reorder(before: str, after: str) -> str:
    match bool(_NATIVE.fullmatch(before)), bool(_NATIVE.fullmatch(after)):
        case False, True:
            return "Enter"
        case True, False:
            return "Leave"
    # The layout of volumes isn't a choice, so it counts as kept from one kernel to the next.
    return "Convert" if before == after or "e" in before else "Reorder"


def _time(compiled: Any, probes: Sequence[Probe], kernels: Sequence[Kernels]) -> list[Figure]:
    request = compiled.create_infer_request()
    inputs = OpenVinoSession(compiled).inputs(feeds_of(probes))
    means: list[dict[str, float]] = []

    def run() -> float:
        micros, _ = stopwatch(lambda: request.infer(None if means else inputs, share_inputs=True, share_outputs=True))
        means.append({each.node_name: each.real_time.total_seconds() * 1e6 for each in request.profiling_info})
        return micros

    sample([run], _BUDGET, lambda _: False)  # A steady total says little about each kernel.

    def figure(kernel: onnx.NodeProto) -> Figure:
        if kernel.op_type == "Reshape":  # It copies only when it makes a graph output, as it may in a probe.
            return Figure(_LEAST_MICROS, 0.0)
        return from_running_means([each.get(kernel.name, 0.0) for each in means])

    return [Figure.total([figure(kernel) for kernel in own]) for own in kernels]


def from_running_means(means: Sequence[float]) -> Figure:
    """The time of a run after the first. A counter gives only the mean of all runs so far, rounded down."""
    totals = [count * mean + (count - 1) / 2 for count, mean in enumerate(means, 1)]
    times = [later - earlier for earlier, later in pairwise(totals)]
    if not any(means[1:]):
        return Figure(_LEAST_MICROS, 0.0)
    if max(times) - min(times) <= 2 * len(means):  # Rounding explains the scatter, and it cancels in the mean.
        return Figure(max(statistics.fmean(times), _LEAST_MICROS), 0.5)
    micros, spread = summarize(times)
    return Figure(max(micros, _LEAST_MICROS), spread)
