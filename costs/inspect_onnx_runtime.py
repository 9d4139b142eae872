"""ONNX Runtime's kernels, from the graph that it saves."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import onnx

from eqsat_opt.costs.compose import FLOAT, op, scalar, tensor, then, weight
from eqsat_opt.costs.device_clock import DeviceClock
from eqsat_opt.costs.host_clock import HostClock
from eqsat_opt.costs.inspector import Inspection, Inspector, Workplace
from eqsat_opt.costs.layout import Layout
from eqsat_opt.costs.probes import Probe, model_of, nodes_for
from eqsat_opt.costs.sessions import Sessions
from eqsat_opt.costs.signature import Operand, Signature

FLOAT16, INT8, UINT8 = onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8


class OnnxRuntimeInspector(Inspector):
    """Raises at once if the provider compiles its graph, and so can't save it."""

    def __init__(self, place: Workplace, sessions: Sessions) -> None:
        self._sessions = sessions
        self.layout = self._learn(FLOAT)
        self._native_types = [FLOAT]
        with suppress(Exception):  # Not all providers have float16.
            if self.layout == self._learn(FLOAT16):
                self._native_types.append(FLOAT16)
        quantized = self._wrappers_of(_quantized_convs)
        self._wrappers: dict[int, set[str]] = {INT8: quantized, UINT8: quantized}
        self._wrappers[FLOAT16] = self._wrappers_of(_half_products)
        self._clock: DeviceClock | HostClock
        if place.target.name == "cpu":
            self._clock, self.weights_folder = HostClock(sessions), place.folder
        else:
            self._clock, self.most_bytes = DeviceClock(sessions), 2**27

    def inspect(self, probes: Sequence[Probe], timed: bool) -> Inspection:
        # Where all that runs on a CPU is the signature's own, the profile tells enough.
        save = not timed or isinstance(self._clock, DeviceClock) or any(map(self._has_other_kernels, probes))
        session = self._sessions.open(model_of(probes), save=save, profile=timed)
        built = self._sessions.saved() if save else onnx.ModelProto()
        graphs = [nodes_for(probe, built.graph.node) for probe in probes]
        return Inspection(graphs, functools.partial(self._clock.time, probes, session, built))

    def may_be_native(self, operand: Operand) -> bool:
        return len(operand.shape) == 4 and operand.dtype in self._native_types

    def wrappers(self, signature: Signature) -> set[str]:
        found = {op_type for each in signature.operands for op_type in self._wrappers.get(each.dtype, ())}
        return found.difference(signature.op_types)

    def _has_other_kernels(self, probe: Probe) -> bool:
        has_images = any(len(each.shape) == 4 for each in probe.signature.tensors)
        return bool((self.layout and has_images) or self.wrappers(probe.signature))

    def _learn(self, dtype: int) -> Layout | None:
        return Layout.learn([self._sessions.built(two_convs(width, dtype)) for width in (64, 128)])

    def _wrappers_of(self, chain: Callable[[int], Signature]) -> set[str]:
        """The ops that the runtime puts around a run of kernels, but not between them, such as Casts for float16."""
        try:
            one, two = (Counter(node.op_type for node in self._sessions.built(chain(count))) for count in (1, 2))
        except Exception:  # The provider lacks the type.
            return set()
        return {op_type for op_type, count in one.items() if two[op_type] == count > 1}


def _quantized_convs(count: int) -> Signature:
    scale, zero = scalar(0.05), Operand(UINT8, (), True, (128,))
    filters = weight(32, 32, 1, 1, dtype=UINT8), scale, zero, scale, zero
    first = op("QLinearConv", tensor(1, 32, 8, 8, dtype=UINT8), scale, zero, *filters)
    return first if count == 1 else then(first, "QLinearConv", -1, scale, zero, *filters)


def _half_products(count: int) -> Signature:
    first = op("MatMul", tensor(8, 32, dtype=FLOAT16), weight(32, 32, dtype=FLOAT16))
    return first if count == 1 else then(first, "MatMul", -1, first.operands[1])


def two_convs(channels: int, dtype: int = FLOAT) -> Signature:
    filters = weight(channels, channels, 3, 3, dtype=dtype)
    return then(op("Conv", tensor(1, channels, 8, 8, dtype=dtype), filters), "Conv", -1, filters)
