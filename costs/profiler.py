"""Asks the runtime how it runs a signature, and for how long."""

import copy
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from math import hypot
from pathlib import Path

import onnx

from eqsat_opt.costs import probes
from eqsat_opt.costs.clocks import DeviceClock, HostClock
from eqsat_opt.costs.compose import FLOAT, op, scalar, tensor, then, weight
from eqsat_opt.costs.faults import unless_refused
from eqsat_opt.costs.layout import Layout, Reading
from eqsat_opt.costs.pace import Paced, yardstick
from eqsat_opt.costs.probes import Probe
from eqsat_opt.costs.sessions import Sessions
from eqsat_opt.costs.signature import Operand, Price, Signature
from eqsat_opt.costs.structure import structure
from eqsat_opt.costs.work import LANES, VIEWS
from eqsat_opt.runtimes.target import Target

_LEAST_SPREAD = 0.02
"""How far a figure moves from one profile to the next, however steady its repeats."""
FLOAT16, INT8, UINT8 = onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8


class Profiler:
    """Its methods raise whatever the runtime does when it rejects a signature."""

    def __init__(self, target: Target, folder: Path) -> None:
        self._sessions = Sessions(target, folder)
        self._readings: dict[tuple[str, bool, tuple[int, ...]], Reading] = {}
        # A live session keeps a device open between probes, and shows that the target starts.
        self._kept = self._sessions.open(probes.build(op("Neg", tensor(1))))
        self._shows_graph = False
        self._layout = None
        self._native_types = [FLOAT]
        with suppress(Exception):  # A provider that compiles the graph can't show it, and not all have float16.
            self._layout = self._learn(FLOAT)
            self._shows_graph = True
            if self._layout == self._learn(FLOAT16):
                self._native_types.append(FLOAT16)
        quantized = self._wrappers_of(_quantized_convs)
        self._wrappers: dict[int, set[str]] = {INT8: quantized, UINT8: quantized}
        self._wrappers[FLOAT16] = self._wrappers_of(_half_products)
        self._clock: DeviceClock | HostClock = DeviceClock(self._sessions)
        # Not every provider can run the graph that it saved.
        if target.name == "cpu" or not self.works():
            self._clock = HostClock(self._sessions)

    def paced_prices(self, signature: Signature) -> Paced:
        ways = self.prices(signature)
        return Paced(ways, self.pace() if ways else 0.0)

    def pace(self) -> float:
        return round(yardstick(), 2) if self._sessions.target.name == "cpu" else 0.0

    def prices(self, signature: Signature) -> tuple[Price, ...]:
        if signature.crossing:
            return self._crossing(signature)
        alone = self._measure(signature, probes.build(signature))
        if not self._may_follow(signature, alone.native_inputs):
            return (alone,)
        with unless_refused():  # The runtime may refuse an anchor, which is no fault of the signature.
            following = self._reading(signature, anchored=True)
            if set(following.native_inputs) - set(alone.native_inputs):
                if _is_same_work(signature, following):
                    return alone, Price(alone.micros, alone.spread, *following[1:], follows=True)
                return alone, self._measure(signature, self._anchored(signature))._replace(follows=True)
        return (alone,)

    def fuses(self, chain: Signature) -> bool:
        """Whether the chain takes fewer kernels than its tail and the rest take apart."""
        if not self._shows_graph:
            return False
        rest = chain._replace(steps=chain.steps[: -chain.tail], tail=1)
        read = dict.fromkeys(index for step in chain.steps[-chain.tail :] for index in step.reads)
        handed = tuple(index for index in read if len(chain.operands) <= index < len(rest.tensors))
        return any(
            self._count(chain, anchored) < self._count(rest, anchored, handed) + self._count(chain.ending(), anchored)
            for anchored in ((False, True) if self._may_follow(chain, ()) else (False,))
        )

    def works(self, opset: int = 13) -> bool:
        """Whether a probe that is known to be sound still runs."""
        sound = _two_convs(64)._replace(opset=opset)
        try:
            self._measure(sound, probes.build(sound))
        except Exception:
            return False
        return True

    def _learn(self, dtype: int) -> Layout | None:
        return Layout.learn([self._sessions.built(probes.build(_two_convs(width, dtype))) for width in (64, 128)])

    def _wrappers_of(self, chain: Callable[[int], Signature]) -> set[str]:
        """The ops that the runtime puts around a run of kernels, but not between them, such as Casts for float16."""
        try:
            one, two = (Counter(n.op_type for n in self._sessions.built(probes.build(chain(i))).node) for i in (1, 2))
        except Exception:  # The provider lacks the type, or can't show its graph.
            return set()
        return {op_type for op_type, count in one.items() if two[op_type] == count > 1}

    def _wrappers_around(self, signature: Signature) -> set[str]:
        found = {op_type for each in signature.operands for op_type in self._wrappers.get(each.dtype, ())}
        return found.difference(signature.op_types)

    def _can_anchor(self, operand: Operand) -> bool:
        return len(operand.shape) == 4 and 0 not in operand.shape and operand.dtype in self._native_types

    def _anchorable(self, signature: Signature) -> list[int]:
        used = {index for step in signature.steps for index in step.reads}
        return [index for index in signature.images if index in used and self._can_anchor(signature.operands[index])]

    def _anchored(self, signature: Signature, exposed: Collection[int] = ()) -> Probe:
        images = self._anchorable(signature)
        # The second reader keeps the signature from fusing into the anchor.
        return probes.build(signature, anchored=images, read=images, exposed=exposed)

    def _may_follow(self, signature: Signature, native: Collection[int]) -> bool:
        # What becomes of a Transpose next to the layout is a crossing's price.
        plain = set(self._anchorable(signature)) - set(native)
        return bool(self._layout and plain) and "Transpose" not in signature.op_types

    def _crossing(self, signature: Signature) -> tuple[Price, ...]:
        entering = signature.crossing == "enter"
        native = signature.tensors[-1 if entering else 0]
        if not self._layout or not self._can_anchor(native):
            return ()

        def probe(of: Signature) -> Probe:
            return probes.build(of, read=[len(of.tensors) - 1]) if entering else probes.build(of, anchored=[0])

        bare = probe(op("Identity", native)._replace(opset=signature.opset))
        if not any(map(self._layout.converts, self._layout.read(bare, self._sessions.built(bare), True).kernels)):
            return ()
        return (self._measure(signature, probe(signature)),)

    def _count(self, signature: Signature, anchored: bool, exposed: tuple[int, ...] = ()) -> int:
        kernels = self._reading(signature, anchored, exposed).kernels
        converts = self._layout.converts if self._layout and "Transpose" not in signature.op_types else None
        free = VIEWS | self._wrappers_around(signature)
        return sum(node.op_type not in free and not (converts and converts(node)) for node in kernels)

    def _reading(self, signature: Signature, anchored: bool, exposed: tuple[int, ...] = ()) -> Reading:
        question = structure(signature), anchored, exposed
        if question not in self._readings:
            probe = self._anchored(signature, exposed) if anchored else probes.build(signature, exposed=exposed)
            reading = self._read(signature, probe, self._sessions.built(probe))
            # A node keeps its whole model alive, weights and all.
            self._readings[question] = reading._replace(kernels=tuple(map(copy.deepcopy, reading.kernels)))
        return self._readings[question]

    def _read(self, signature: Signature, probe: Probe, graph: onnx.GraphProto) -> Reading:
        if not self._layout:
            return Reading(tuple(graph.node))
        return self._layout.read(probe, graph, crossing=bool(signature.crossing))

    def _measure(self, signature: Signature, probe: Probe) -> Price:
        has_images = any(len(each.shape) == 4 for each in signature.tensors)
        wrappers = self._wrappers_around(signature)
        save = isinstance(self._clock, DeviceClock) or bool(self._layout and has_images) or bool(wrappers)
        session = self._sessions.open(probe, save=save, profile=True)
        built = self._sessions.saved() if save else onnx.ModelProto()
        reading = self._read(signature, probe, built.graph)
        kernels = [node for node in reading.kernels if node.op_type not in wrappers]
        micros, spread = self._clock.time(signature, probe, session, built, kernels)
        spread = hypot(spread, _LEAST_SPREAD * micros)
        return Price(round(micros, 2), round(spread, 2), reading.native_inputs, reading.native_output)


def _is_same_work(signature: Signature, reading: Reading) -> bool:
    """Whether the ops run as they are, on channels that no layout needs to pad."""
    as_they_are = [(node.domain, node.op_type) for node in reading.kernels] == [("", op) for op in signature.op_types]
    return as_they_are and all(signature.operands[index].shape[1] % LANES == 0 for index in signature.images)


def _quantized_convs(count: int) -> Signature:
    scale, zero = scalar(0.05), Operand(UINT8, (), True, (128,))
    filters = weight(32, 32, 1, 1, dtype=UINT8), scale, zero, scale, zero
    first = op("QLinearConv", tensor(1, 32, 8, 8, dtype=UINT8), scale, zero, *filters)
    return first if count == 1 else then(first, "QLinearConv", -1, scale, zero, *filters)


def _half_products(count: int) -> Signature:
    first = op("MatMul", tensor(8, 32, dtype=FLOAT16), weight(32, 32, dtype=FLOAT16))
    return first if count == 1 else then(first, "MatMul", -1, first.operands[1])


def _two_convs(channels: int, dtype: int = FLOAT) -> Signature:
    filters = weight(channels, channels, 3, 3, dtype=dtype)
    return then(op("Conv", tensor(1, channels, 8, 8, dtype=dtype), filters), "Conv", -1, filters)
