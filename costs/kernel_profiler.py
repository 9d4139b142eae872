"""Prices from a runtime that shows its kernels."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Sequence
from math import prod

import onnx

from eqsat_opt.costs.compose import op, tensor
from eqsat_opt.costs.faults import in_halves, refused
from eqsat_opt.costs.inspector import Inspector
from eqsat_opt.costs.layout import Reading
from eqsat_opt.costs.probes import Probe, Setup
from eqsat_opt.costs.signature import Operand, Price, Signature
from eqsat_opt.costs.structure import structure
from eqsat_opt.costs.work import LANES, total_bytes
from eqsat_opt.ops import BROADCASTING, RESHAPES, UNARY

_ELEMENTWISE = frozenset({*UNARY, *BROADCASTING})
_UNTIMED_BYTES = 2**26


class KernelProfiler:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._layout = inspector, inspector.layout
        self.batch = inspector.most_probes
        self._readings: dict[Hashable, Reading | None] = {}

    def run_sound(self, opset: int) -> None:
        self._measure([Setup(op("Neg", tensor(1))._replace(opset=opset))])

    def prices(self, signatures: Sequence[Signature]) -> list[tuple[Price, ...]]:
        setups = {each: Setup(each) for each in signatures if not each.crossing} | self._crossings(signatures)
        ways = {each: (price,) for each, price in zip(setups, self._measure(list(setups.values())), strict=True)}
        followers = {each: price for each, (price,) in ways.items() if self._may_follow(each, price.native_inputs)}
        following = self._following(followers)
        return [ways.get(each, ()) + following.get(each, ()) for each in signatures]

    def fuses(self, chains: Sequence[Signature]) -> list[bool]:
        """Whether each chain takes fewer kernels than its tail and the rest take apart."""
        fused = self._fewer_kernels(chains, anchored=False)
        fused |= self._fewer_kernels([c for c in chains if c not in fused and self._may_follow(c, ())], anchored=True)
        return [chain in fused for chain in chains]

    def _crossings(self, signatures: Iterable[Signature]) -> dict[Signature, Setup]:
        """Those crossings whose tensor the runtime would hold in its layout."""

        def setup(of: Signature, crossing: str | None) -> Setup:
            of = of._replace(crossing="enter" if crossing == "enter" else "leave")
            return Setup(of, read=tuple(of.results)) if crossing == "enter" else Setup(of, anchored=(0,))

        bare = {}
        for each in signatures:
            if each.crossing and self._can_anchor(native := each.tensors[-1 if each.crossing == "enter" else 0]):
                bare[each] = setup(op("Identity", native)._replace(opset=each.opset), each.crossing)
        readings = zip(bare, self._read(list(bare.values())), strict=True)
        return {s: setup(s, s.crossing) for s, reading in readings if reading and any(map(self._converts, reading[0]))}

    def _following(self, alone: dict[Signature, Price]) -> dict[Signature, tuple[Price, ...]]:
        """The other way to run a signature, if it stays in the layout when its operands come in it."""
        found: dict[Signature, Price | None] = {}
        for each, reading in zip(alone, self._read([self._anchored(s) for s in alone], optional=True), strict=True):
            if reading and set(reading.native_inputs) - set(alone[each].native_inputs):
                same = Price(alone[each].micros, alone[each].spread, reading.native_inputs, reading.native_output)
                found[each] = same if _is_same_work(each, reading) else None
        untimed = [each for each, price in found.items() if price is None]
        timed: list[Price | None] = in_halves(self._measure, [self._anchored(each) for each in untimed], refused)
        found.update(zip(untimed, timed, strict=True))
        return {each: (price._replace(follows=True),) for each, price in found.items() if price}

    def _fewer_kernels(self, chains: Sequence[Signature], anchored: bool) -> set[Signature]:
        setups = []
        for chain in chains:
            rest = chain.beginning()
            read = dict.fromkeys(index for step in chain.steps[-chain.tail :] for index in step.reads)
            handed = tuple(index for index in read if len(chain.operands) <= index < len(rest.tensors))
            for part, exposed in ((chain, ()), (rest, handed), (chain.ending(), ())):
                setups.append((self._anchored(part) if anchored else Setup(part))._replace(exposed=exposed))
        readings = self._read(setups, optional=anchored)
        counts = [each and self._count(setup.signature, each) for setup, each in zip(setups, readings, strict=True)]
        return {
            chain
            for chain, whole, first, last in zip(chains, counts[::3], counts[1::3], counts[2::3], strict=True)
            if isinstance(whole, int) and isinstance(first, int) and isinstance(last, int) and whole < first + last
        }

    def _count(self, signature: Signature, reading: Reading) -> int:
        free = RESHAPES.union(self._inspector.wrappers(signature))
        kernels = [node for node in reading.kernels if node.op_type not in free]
        return sum("Transpose" in signature.op_types or not self._converts(node) for node in kernels)

    def _converts(self, node: onnx.NodeProto) -> bool:
        return bool(self._layout and self._layout.converts(node))

    def _can_anchor(self, operand: Operand) -> bool:
        return bool(self._layout) and 0 not in operand.shape and self._inspector.may_be_native(operand)

    def _anchored(self, signature: Signature) -> Setup:
        used = {index for step in signature.steps for index in step.reads}
        images = tuple(i for i in signature.images if i in used and self._can_anchor(signature.operands[i]))
        # The second reader keeps the signature from fusing into the anchor.
        return Setup(signature, anchored=images, read=images)

    def _may_follow(self, signature: Signature, native: Iterable[int]) -> bool:
        # What becomes of a Transpose next to the layout is a crossing's price.
        is_plain = not signature.crossing and "Transpose" not in signature.op_types
        return is_plain and bool(set(self._anchored(signature).anchored).difference(native))

    def _read(self, setups: Sequence[Setup], optional: bool = False) -> list[Reading | None]:
        """With `optional`, None where the runtime refuses an anchor, which is no fault of the signature."""

        def read(some: Sequence[Setup]) -> list[Reading]:
            readings = []
            for probes in self._batches(some, _UNTIMED_BYTES):
                readings += self._readings_of(probes, self._inspector.inspect(probes, timed=False).graphs)
            # A node keeps its whole model alive, weights and all.
            return [each._replace(kernels=tuple(map(copy.deepcopy, each.kernels))) for each in readings]

        keys = [(structure(setup.signature), *setup[1:]) for setup in setups]
        new = {key: setup for key, setup in zip(keys, setups, strict=True) if key not in self._readings}
        asked = list(new.values())
        found: Sequence[Reading | None] = in_halves(read, asked, refused) if optional else read(asked)
        self._readings.update(zip(new, found, strict=True))
        return [self._readings[key] for key in keys]

    def _measure(self, setups: Sequence[Setup]) -> list[Price]:
        prices = []
        for probes in self._batches(setups, self._inspector.most_bytes):
            inspection = self._inspector.inspect(probes, timed=True)
            readings = self._readings_of(probes, inspection.graphs)
            kernels = [
                [node for node in reading.kernels if node.op_type not in self._inspector.wrappers(probe.signature)]
                for probe, reading in zip(probes, readings, strict=True)
            ]
            for figure, reading in zip(inspection.time(kernels), readings, strict=True):
                prices.append(Price(*figure.rounded(), reading.native_inputs, reading.native_output))
        return prices

    def _readings_of(self, probes: Sequence[Probe], graphs: Sequence[list[onnx.NodeProto]]) -> list[Reading]:
        return [
            self._layout.read(probe, nodes, bool(probe.signature.crossing)) if self._layout else Reading(tuple(nodes))
            for probe, nodes in zip(probes, graphs, strict=True)
        ]

    def _batches(self, setups: Sequence[Setup], most_bytes: int) -> Iterator[list[Probe]]:
        """Probes that can share a model."""
        batch: list[Probe] = []
        for setup in setups:
            size = total_bytes(setup.signature) + sum(total_bytes(probe.signature) for probe in batch)
            is_full = len(batch) == self._inspector.most_probes or size >= most_bytes
            if batch and (is_full or setup.signature.opset != batch[0].signature.opset):
                yield batch
                batch = []
            batch.append(Probe(setup, f"p{len(batch)}_", self._inspector.weights_folder))
        if batch:
            yield batch


def _is_same_work(signature: Signature, reading: Reading) -> bool:
    """Whether the layout makes no difference to the ops, on channels that it needn't pad."""
    as_they_are = [(node.domain, node.op_type) for node in reading.kernels] == [("", op) for op in signature.op_types]
    shapes = {each.shape for each in signature.tensors if prod(each.shape) > 1}
    in_step = _ELEMENTWISE.issuperset(signature.op_types) and len(shapes) == len(reading.kernels) == 1
    return (as_they_are or in_step) and all(signature.operands[i].shape[1] % LANES == 0 for i in reading.native_inputs)
