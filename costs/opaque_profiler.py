"""Prices from a runtime that only runs models.

A signature is timed between neighbours, against the neighbours alone, so that the call and the transfers cancel. With
plain neighbours that includes any changes into and out of the runtime's layout, and between anchors any changes out of
it and back. Both are real ways to run it, and a crossing is the time that mixed neighbours add.
"""

import functools
from collections.abc import Sequence
from math import prod

from eqsat_opt.costs.compose import FLOAT, op, tensor, weight
from eqsat_opt.costs.faults import in_halves, refused
from eqsat_opt.costs.figures import Figure, difference
from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.probes import COMMON_OPSET, Probe, Setup, model_of
from eqsat_opt.costs.signature import Operand, Price, Signature
from eqsat_opt.runtimes.sampler import Timer

_SECONDS = 0.008
_SMALL, _LARGE = tensor(1, 16, 4, 4), tensor(1, 64, 56, 56)
_SURE = 3
"""How many spreads a time must measure to be more than noise."""


class OpaqueProfiler:
    batch = 1

    def __init__(self, place: Workplace) -> None:
        self._place = place
        self._alone = functools.lru_cache(maxsize=16)(self._load)
        self._ways = functools.cache(self._measure_ways)
        self._slices, self._has_layout, self._reader = False, False, {False: 0.0, True: 0.0}
        self._sound = self._first_that_runs()
        in_halves(self._calibrate, [False, True], refused)

    def run_sound(self, opset: int) -> None:
        self._load(Setup(self._sound._replace(opset=opset)))()

    def prices(self, signatures: Sequence[Signature]) -> list[tuple[Price, ...]]:
        return [self._crossing(each) if each.crossing else self._ways(each) for each in signatures]

    def fuses(self, chains: Sequence[Signature]) -> list[bool]:
        """Whether each chain spares most of the time that its lighter part takes apart."""
        verdicts = []
        for chain in chains:
            parts = chain._replace(tail=1), chain.beginning(), chain.ending()
            whole, first, last = (min(self._ways(part)) for part in parts)
            spared, doubt = Figure.total([Figure(-whole.micros, whole.spread), Figure(*first[:2]), Figure(*last[:2])])
            verdicts.append(spared > max(min(first.micros, last.micros) / 2, doubt))
        return verdicts

    def _first_that_runs(self) -> Signature:
        errors = []
        for signature in (op("Relu", _SMALL), op("Add", _SMALL, _SMALL), op("MatMul", _SMALL, weight(4, 4))):
            try:
                self._load(Setup(signature._replace(opset=COMMON_OPSET)))()
                return signature._replace(opset=COMMON_OPSET)
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _calibrate(self, kinds: Sequence[bool]) -> list[None]:
        """Finds whether the runtime has the neighbours' ops, what one more reader takes, and if there is a layout."""
        for native in kinds:
            nothing = op("Identity", _SMALL)._replace(opset=COMMON_OPSET)
            read, sliced = ((0, 1), ()) if native else ((), (0, 1))
            self._reader[native] = self._added(Setup(nothing, read[:1], read, sliced)).micros
            self._slices |= not native
        if True in kinds:
            both = (op("Identity", _LARGE)._replace(opset=COMMON_OPSET, crossing=side) for side in ("enter", "leave"))
            micros, spread = Figure.total([Figure(*self._crossing(each)[0][:2]) for each in both])
            one_pass = self._timed(op("Relu", _LARGE)._replace(opset=COMMON_OPSET), False, False).micros
            self._has_layout = micros > max(_SURE * spread, one_pass / 2)
        return [None] * len(kinds)

    def _measure_ways(self, signature: Signature) -> tuple[Price, ...]:
        plain = self._timed(signature, False, False)
        if not self._has_layout or "Transpose" in signature.op_types:
            return (plain,)
        # The runtime may refuse an anchor, which is no fault of the signature.
        native: list[Price | None] = in_halves(self._between_anchors, [signature], refused)
        return (plain, *filter(None, native))

    def _between_anchors(self, signatures: Sequence[Signature]) -> list[Price | None]:
        (signature,) = signatures
        has_images = any(_can_anchor(signature.tensors[index]) for index in (*signature.images, *signature.results))
        return [self._timed(signature, True, True) if has_images else None]

    def _crossing(self, signature: Signature) -> tuple[Price, ...]:
        entering = signature.crossing == "enter"
        if not _can_anchor(signature.tensors[-1 if entering else 0]):
            return ()
        return (Price(*self._timed(signature, not entering, entering)[:2]),)

    def _timed(self, signature: Signature, native_in: bool, native_out: bool) -> Price:
        tensors, results = signature.tensors, signature.results
        inputs = [index for index, operand in enumerate(signature.operands) if not operand.constant]
        anchored = tuple(index for index in inputs if native_in and _can_anchor(tensors[index]))
        is_read = native_out and all(_can_anchor(tensors[index]) for index in results)
        # Each input has a reader of its own, as it has without the signature, which also keeps that out of the anchor.
        read = (*anchored, *(results if is_read else ()))
        others = (index for index in (*inputs, *results) if index not in read and self._slices)
        sliced = tuple(index for index in others if tensors[index].dtype == FLOAT and prod(tensors[index].shape) > 1)
        micros, spread = self._added(Setup(signature, anchored, read, sliced))
        return Price(*Figure(micros - len(results) * self._reader[is_read], spread).rounded(), anchored, is_read)

    def _added(self, setup: Setup) -> Figure:
        """What the steps and the readers of their results add to the neighbours of the inputs."""
        signature = setup.signature
        kept = [index for index in (*setup.read, *setup.sliced) if index < len(signature.operands)]
        if kept:
            operands = tuple(signature.operands[index] for index in kept)
            anchored, sliced = tuple(range(len(setup.anchored))), tuple(range(len(setup.anchored), len(kept)))
            alone = Setup(Signature(signature.opset, operands, ()), anchored, anchored, sliced)
        else:  # Only the call cancels.
            alone = Setup(self._sound)
        return difference(self._load(setup), self._alone(alone), _SECONDS)

    def _load(self, setup: Setup) -> Timer:
        self._place.heartbeat()
        probe = Probe(setup)
        session = self._place.target.load(model_of([probe]).SerializeToString())
        return session.timer(probe.feeds)


def _can_anchor(operand: Operand) -> bool:
    return len(operand.shape) == 4 and operand.dtype == FLOAT and 0 not in operand.shape
