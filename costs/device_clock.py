"""Times kernels on a device, by what further copies of them add to a run.

A device works behind the host's back, so the profiler sees only how long it takes to queue a kernel. In the difference,
starting a run and waiting for its end cancel. One session holds many probes, each with and without its copies, as the
leaves of a tree of Ifs. Their tensors are all initializers, so nothing is transferred but the choice of a leaf.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from eqsat_opt.costs.compose import FLOAT, INT64, op, tensor
from eqsat_opt.costs.figures import Figure, difference, measure
from eqsat_opt.costs.inspector import Kernels
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.probes import Probe, feeds_of, nodes_for
from eqsat_opt.costs.sessions import Sessions, kernel_runs
from eqsat_opt.costs.signature import Operand, Signature
from eqsat_opt.costs.work import nbytes
from eqsat_opt.ops import PRODUCTS, RESHAPES

_SECONDS = 0.05
_COPIES_MICROS = 20_000
"""By the portable formula. A large GPU is about a hundred times as fast."""
_MOST_COPIES, _MOST_PRODUCTS = 16, 4
"""A library may tune each copy of a product anew."""


class DeviceClock:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions

    def time(
        self, probes: Sequence[Probe], session: ort.InferenceSession, built: onnx.ModelProto, kernels: Sequence[Kernels]
    ) -> list[Figure]:
        session.run(None, feeds_of(probes))
        on_device = {kernel.name for kernel in kernel_runs(session) if kernel.provider != "CPUExecutionProvider"}
        copies = [_copy_count(probe.signature) for probe in probes]
        leaves = []
        for probe, own, count in zip(probes, kernels, copies, strict=True):
            whole = nodes_for(probe, built.graph.node)
            leaves += [[*whole, *_copies(own, count)], whole]
        model, choices = _switch(built, probes, leaves)
        timers = self._sessions.timers(model, *choices, optimize=False)
        figures = []
        for probe, own, count, more, base in zip(probes, kernels, copies, timers[::2], timers[1::2], strict=True):
            micros, spread = difference(more, base, _SECONDS) if own else (0.0, 0.0)
            is_handed_back = own and on_device.isdisjoint(kernel.name for kernel in own)
            trip = [self._round_trip(probe.signature)] if is_handed_back else []
            figures.append(Figure.total([Figure(micros / count, spread / count), *trip]))
        return figures

    def _round_trip(self, signature: Signature) -> Figure:
        """Alone, an op that is handed back to the CPU finds its data there. In a model, it has to fetch them."""
        moved = [operand for operand in signature.operands if not _is_on_host(operand)]
        if not moved or RESHAPES.issuperset(signature.op_types):
            return Figure(0.0, 0.0)
        each_way = sum(map(nbytes, (*moved, *signature.steps[-1].outputs))) // 2
        return measure(self._sessions.timer(op("Neg", tensor(each_way // 4 + 1))))


def _is_on_host(operand: Operand) -> bool:
    """Constants are, and so are shapes and axes."""
    return operand.constant or operand.values is not None or (operand.dtype == INT64 and len(operand.shape) < 2)


def _copy_count(signature: Signature) -> int:
    most = _MOST_COPIES if PRODUCTS.isdisjoint(signature.op_types) else _MOST_PRODUCTS
    return min(most, ceil(_COPIES_MICROS / formula(signature)))


def _copies(kernels: Kernels, count: int) -> list[onnx.NodeProto]:
    return [node for copy in range(count) for node in _renamed(kernels, f"_copy{copy}")]


def _renamed(nodes: Kernels, suffix: str) -> list[onnx.NodeProto]:
    made = {name for node in nodes for name in node.output if name}
    renamed = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    for node in renamed:
        node.name += suffix
        for names in (node.input, node.output):
            names[:] = [name + suffix if name in made else name for name in names]
    return renamed


def _switch(
    built: onnx.ModelProto, probes: Sequence[Probe], leaves: Sequence[Kernels]
) -> tuple[onnx.ModelProto, list[dict[str, np.ndarray]]]:
    """A model that runs one of the leaves, and the inputs that choose each.

    The lowest bit of a leaf's number is tested last, so a probe's two leaves take the same way. No If runs after a
    leaf, where the host's work would hide the device's.
    """
    bits = [f"bit{place}" for place in range((len(leaves) - 1).bit_length())]

    def branch(first: int, height: int) -> onnx.GraphProto:
        name = f"done{first}_{height}"
        if height == 0 or first >= len(leaves):
            # Fetching a value from the device waits for all that was queued there.
            nodes = [*_renamed(leaves[first], f"_leaf{first}")] if first < len(leaves) else []
            nodes.append(helper.make_node("Neg", ["token"], [name], name))
        else:
            low, high = branch(first, height - 1), branch(first + 2 ** (height - 1), height - 1)
            nodes = [helper.make_node("If", [bits[height - 1]], [name], name, else_branch=low, then_branch=high)]
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, FLOAT, [1])])

    graph = branch(0, len(bits))
    graph.input.extend(helper.make_tensor_value_info(bit, onnx.TensorProto.BOOL, []) for bit in bits)
    graph.initializer.extend(built.graph.initializer)
    given = feeds_of(probes) | {"token": np.ones(1, np.float32)}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in given.items())
    model = helper.make_model(graph, ir_version=built.ir_version, opset_imports=built.opset_import)
    return model, [{bit: np.array(bool(leaf >> i & 1)) for i, bit in enumerate(bits)} for leaf in range(len(leaves))]
