"""Asks the runtime how it runs a signature, and for how long."""

import copy
import functools
from collections.abc import Callable, Collection
from math import hypot
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from eqsat_opt.costs import probes, timing
from eqsat_opt.costs.compose import FLOAT, INT64, ints, op, tensor, then, weight
from eqsat_opt.costs.layout import Layout, Reading
from eqsat_opt.costs.probes import Probe
from eqsat_opt.costs.signature import Operand, Price, Signature
from eqsat_opt.costs.structure import structure
from eqsat_opt.costs.targets import Target
from eqsat_opt.costs.timing import Timing
from eqsat_opt.costs.work import VIEWS, nbytes, weight_bytes

_ANCHOR_TYPES = (FLOAT, onnx.TensorProto.FLOAT16)
_FEW_BYTES, _MANY_BYTES = 2**14, 2**27
_LEAST_SPREAD = 0.02
"""How far a figure moves from one profile to the next, however steady its repeats."""


class Profiler:
    """Its methods raise whatever the runtime does when it rejects a signature."""

    def __init__(self, target: Target, folder: Path) -> None:
        self._target = target
        self._folder = folder
        self._readings: dict[tuple[str, bool, tuple[int, ...]], Reading] = {}
        # A live session keeps a device open between probes, and shows that the target starts.
        self._tiny = self._start(probes.build(op("Neg", tensor(1))))
        try:
            graphs = [self._built(probes.build(_two_convs(channels))).graph for channels in (64, 128)]
        except Exception:  # A provider that compiles the graph can't show it.
            graphs = []
        self._shows_graph = bool(graphs)
        self._layout = Layout.learn(graphs) if graphs else None
        self._on_device = self._shows_graph and target.provider != "CPUExecutionProvider"
        self._overhead = self._floor = 0.0
        if not self._on_device:
            self._calibrate()

    def prices(self, signature: Signature) -> tuple[Price, ...]:
        if signature.crossing:
            return self._crossing(signature)
        alone = self._measure(signature, probes.build(signature))
        if not self._may_follow(signature, alone.native_inputs):
            return (alone,)
        reading = self._reading(signature, anchored=True)
        if set(reading.native_inputs) <= set(alone.native_inputs):
            return (alone,)
        return alone, self._measure(signature, _anchored(signature))._replace(follows=True)

    def fuses(self, chain: Signature) -> bool:
        """Whether the chain takes fewer kernels than its last step and the rest take apart."""
        if not self._shows_graph:
            return False
        last = chain.steps[-1]
        rest = chain._replace(steps=chain.steps[:-1])
        handed = tuple(index for index in last.inputs if index is not None and index >= len(chain.operands))
        return any(
            self._count(chain, anchored)
            < self._count(rest, anchored, handed) + self._count(chain.alone(last), anchored)
            for anchored in ((False, True) if self._may_follow(chain, ()) else (False,))
        )

    def works(self) -> bool:
        """Whether a probe that is known to be sound still runs."""
        sound = _two_convs(64)
        try:
            self._measure(sound, probes.build(sound))
        except Exception:
            return False
        return True

    def _may_follow(self, signature: Signature, native: Collection[int]) -> bool:
        # What becomes of a Transpose next to the layout is a crossing's price.
        plain = set(_anchorable(signature)) - set(native)
        return bool(self._layout and plain) and "Transpose" not in signature.op_types

    def _crossing(self, signature: Signature) -> tuple[Price, ...]:
        entering = signature.crossing == "enter"
        native = signature.tensors[-1 if entering else 0]
        if not self._layout or not _can_anchor(native):
            return ()

        def probe(of: Signature) -> Probe:
            return probes.build(of, read=[len(of.tensors) - 1]) if entering else probes.build(of, anchored=[0])

        bare = probe(op("Identity", native)._replace(opset=signature.opset))
        if not any(map(self._layout.converts, self._layout.read(bare, self._built(bare).graph, True).kernels)):
            return ()
        return (self._measure(signature, probe(signature)),)

    def _count(self, signature: Signature, anchored: bool, exposed: tuple[int, ...] = ()) -> int:
        kernels = self._reading(signature, anchored, exposed).kernels
        converts = self._layout.converts if self._layout and "Transpose" not in signature.op_types else None
        return sum(node.op_type not in VIEWS and not (converts and converts(node)) for node in kernels)

    def _reading(self, signature: Signature, anchored: bool, exposed: tuple[int, ...] = ()) -> Reading:
        question = structure(signature), anchored, exposed
        if question not in self._readings:
            probe = _anchored(signature, exposed) if anchored else probes.build(signature, exposed=exposed)
            reading = self._read(signature, probe, self._built(probe).graph)
            # A node keeps its whole model alive, weights and all.
            self._readings[question] = reading._replace(kernels=tuple(map(copy.deepcopy, reading.kernels)))
        return self._readings[question]

    def _read(self, signature: Signature, probe: Probe, graph: onnx.GraphProto) -> Reading:
        if not self._layout:
            return Reading(tuple(graph.node))
        return self._layout.read(probe, graph, crossing=bool(signature.crossing))

    def _measure(self, signature: Signature, probe: Probe) -> Price:
        save = self._on_device or bool(self._layout and any(len(each.shape) == 4 for each in signature.tensors))
        session = self._session(probe.model, save=save, profile=True)
        built = self._saved() if save else onnx.ModelProto()
        reading = self._read(signature, probe, built.graph)
        if self._on_device:
            micros, spread = self._device_time(signature, probe, session, built, reading)
        else:
            skipped = {node.name for node in built.graph.node} - {node.name for node in reading.kernels}
            micros, spread = self._host_time(probe, session, skipped)
            micros = self._with_cold_weights(signature, micros)
        spread = hypot(spread, _LEAST_SPREAD * micros)
        return Price(round(micros, 2), round(spread, 2), reading.native_inputs, reading.native_output)

    def _host_time(self, probe: Probe, session: ort.InferenceSession, skipped: Collection[str] = ()) -> Timing:
        kernels = timing.profiled(session, timing.repeat(lambda: session.run(None, probe.feeds)), skipped)
        micros = sum(max(kernel.micros - self._overhead, self._floor) for kernel in kernels)
        return Timing(micros, hypot(*(kernel.spread for kernel in kernels)))

    def _with_cold_weights(self, signature: Signature, micros: float) -> float:
        """A repeated probe finds its weights in the cache, where a model has to fetch them from memory."""
        size = weight_bytes(signature)
        if size < _FEW_BYTES or not micros:
            return micros
        fetch = size * self._micros_per_byte
        # Fetching adds to a kernel that mostly computes, and is all there is to one that mostly reads.
        return max(fetch, micros + fetch * (1 - fetch / micros))

    @functools.cached_property
    def _micros_per_byte(self) -> float:
        rows = tensor(1024, _MANY_BYTES // 4096)
        return timing.wall(self._start(probes.build(op("ReduceSum", rows, ints(1))))).micros / _MANY_BYTES

    def _device_time(
        self,
        signature: Signature,
        probe: Probe,
        session: ort.InferenceSession,
        built: onnx.ModelProto,
        reading: Reading,
    ) -> Timing:
        session.run(None, probe.feeds)
        providers = timing.providers(session)
        if not reading.kernels:
            return Timing(0.0, 0.0)
        micros, spread = timing.replayed(
            lambda model: self._start(probe._replace(model=model), optimize=False), built, reading.kernels
        )
        if self._target.provider not in providers:
            # Alone, an op that is handed back to the CPU finds its data there. In a model, it has to fetch them.
            moved = [each for each in signature.operands if not each.constant and not _is_sizes(each)]
            if moved and not VIEWS.issuperset(signature.op_types):
                trip = self._round_trip(sum(map(nbytes, (*moved, *signature.steps[-1].outputs))) // 2)
                micros, spread = micros + trip.micros, hypot(spread, trip.spread)
        return Timing(micros, spread)

    def _round_trip(self, size: int) -> Timing:
        return timing.wall(self._start(probes.build(op("Neg", tensor(size // 4 + 1)))))

    def _calibrate(self) -> None:
        """What the smallest kernel really takes, and what the profiler adds to it."""
        steps = 64
        probe = probes.build(
            functools.reduce(lambda chain, _: then(chain, "Neg", -1), range(steps), op("Neg", tensor(1)))
        )
        run = self._start(probe)
        self._floor = max(0.05, min(timing.wall(run).micros - timing.wall(self._tiny).micros for _ in range(3)) / steps)
        profiled = min(self._host_time(probe, self._session(probe.model, profile=True)).micros for _ in range(3))
        self._overhead = max(0.0, profiled / (steps + 1) - self._floor)

    def _start(self, probe: Probe, optimize: bool = True) -> Callable[[], Any]:
        return functools.partial(self._session(probe.model, optimize=optimize).run, None, probe.feeds)

    def _built(self, probe: Probe) -> onnx.ModelProto:
        self._session(probe.model, save=True)
        return self._saved()

    def _saved(self) -> onnx.ModelProto:
        return onnx.load(self._folder / "built.onnx")

    def _session(
        self, model: bytes, *, save: bool = False, profile: bool = False, optimize: bool = True
    ) -> ort.InferenceSession:
        def configure(options: ort.SessionOptions) -> None:
            options.enable_mem_pattern = False  # It would move the buffers after the warm-up run.
            options.enable_profiling = profile
            options.profile_file_prefix = str(self._folder / "profile")
            if save:
                options.optimized_model_filepath = str(self._folder / "built.onnx")
            if not optimize:
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

        return self._target.session(model, configure)


def _can_anchor(operand: Operand) -> bool:
    return len(operand.shape) == 4 and 0 not in operand.shape and operand.dtype in _ANCHOR_TYPES


def _anchorable(signature: Signature) -> list[int]:
    used = {index for step in signature.steps for index in step.inputs}
    images = {index: signature.operands[index] for index in signature.images if index in used}
    return [index for index, image in images.items() if _can_anchor(image)]


def _anchored(signature: Signature, exposed: Collection[int] = ()) -> Probe:
    # The second reader keeps the signature from fusing into the anchor.
    return probes.build(signature, anchored=_anchorable(signature), read=_anchorable(signature), exposed=exposed)


def _is_sizes(operand: Operand) -> bool:
    """Shapes and axes are computed on the host in any case."""
    return operand.values is not None or (operand.dtype == INT64 and len(operand.shape) < 2)


def _two_convs(channels: int) -> Signature:
    filters = weight(channels, channels, 3, 3)
    return then(op("Conv", tensor(1, channels, 8, 8), filters), "Conv", -1, filters)
