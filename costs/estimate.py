"""Prices from a saved table, with estimates for what it lacks."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from math import exp, hypot, log, sqrt

import numpy as np

from eqsat_opt.costs.neighbours import Floats, Neighbours, blend, weight_vector
from eqsat_opt.costs.notation import key, parse
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price, Signature
from eqsat_opt.costs.table import CostTable
from eqsat_opt.ops import PRODUCTS, RESHAPES

_NEAR_DOUBT = 0.06
"""The relative error of an estimate from a neighbour that is all but the same. It grows with the distance."""
_BLIND_DOUBT = 1.0


def group(signature: Signature) -> Hashable:
    """Signatures are estimated only from others of their group."""
    if signature.op_types[0] in PRODUCTS:  # What is fused in after a product hardly changes it.
        return None, signature.op_types[:1]
    return signature.crossing, signature.op_types


def way(price: Price) -> Hashable:
    return bool(price.native_inputs), price.native_output, price.follows


def kernel_kind(price: Price) -> Hashable:
    """Times are comparable only within one."""
    return "native" if price.native_output else "leaves" if price.native_inputs else "plain"


def slowness(signature: Signature, price: Price) -> float:
    """The logarithm of a price over the portable formula, which varies far less with size than the price does."""
    return log(max(price.micros, 0.01) / baseline(signature))


def baseline(signature: Signature) -> float:
    if signature.crossing:  # Converting moves the data once, as a Transpose does.
        signature = signature._replace(steps=(signature.steps[0]._replace(op_type="Transpose"),))
    return formula(signature)


class Group:
    """The measured signatures of one group."""

    def __init__(self, entries: Mapping[Signature, Sequence[Price]]) -> None:
        self.entries = list(entries.items())
        self.neighbours = Neighbours(list(entries), [tuple(map(way, prices)) for prices in entries.values()])
        self.slowness: dict[Hashable, Floats] = defaultdict(lambda: np.full(len(entries), np.nan))
        """For each kind of kernel, NaN where a signature has none."""
        for row, (signature, prices) in enumerate(self.entries):
            for price in prices:
                self.slowness[kernel_kind(price)][row] = slowness(signature, price)

    def estimate(self, signature: Signature, weights: Floats) -> list[Price]:
        differences = self.neighbours.differences(signature)
        model, prices = self.entries[self.neighbours.likest(differences)]
        distances = differences @ weights
        estimates = []
        for price in prices:
            known = ~np.isnan(self.slowness[kernel_kind(price)])
            mean, deviation = blend(distances[known], self.slowness[kernel_kind(price)][known])
            micros = baseline(signature) * exp(mean)
            doubt = min(_BLIND_DOUBT, hypot(deviation, _NEAR_DOUBT * sqrt(1 + 2 * distances[known].min())))
            everything = price.native_inputs == model.images
            ranks = {len(model.operands[index].shape) for index in price.native_inputs}
            alike = (index for index in signature.images if len(signature.operands[index].shape) in ranks)
            native = tuple(index for index in alike if everything or index in price.native_inputs)
            native_output = price.native_output and len(signature.tensors[-1].shape) == len(model.tensors[-1].shape)
            if native or not price.follows:
                estimates.append(Price(micros, micros * doubt, native, native_output, price.follows, estimated=True))
        return estimates


class TableCosts:
    """Answers as the target did, and estimates the rest. The target need not be present."""

    def __init__(self, table: CostTable) -> None:
        self.table = table
        self._weights = weight_vector(table.estimator)
        self._fitted: dict[Hashable, Group] = {}
        self._chain_neighbours: dict[Hashable, Neighbours] = {}

    def prices(self, signatures: Collection[Signature]) -> Mapping[Signature, Sequence[Price]]:
        return {signature: self._prices(key(signature)) for signature in signatures}

    def fused(self, chains: Collection[Signature]) -> Collection[Signature]:
        return [chain for chain in chains if self._fuses(key(chain))]

    def _prices(self, text: str) -> Sequence[Price]:
        if text in self.table.prices:
            return self.table.prices[text]
        signature = parse(text)
        kind = group(signature)
        if _typed(signature) in self._rejected:
            return ()
        if kind not in self._measured or (len(signature.steps) > 1 and signature.op_types not in self._groups):
            return self._unseen(signature)
        if kind not in self._fitted:
            self._fitted[kind] = Group(self._measured[kind])
        return self._fitted[kind].estimate(signature, self._weights) or self._unseen(signature)

    def _unseen(self, signature: Signature) -> Sequence[Price]:
        if signature.crossing and not self._has_layout:
            return ()
        if len(signature.steps) > 1:
            return self._step_by_step(signature)
        micros = baseline(signature) * self._scale
        if signature.crossing and signature.op_types != ("Identity",):
            micros *= 2  # The step isn't known to be absorbed.
        elif not signature.crossing and signature.op_types[0] in RESHAPES:
            micros = min(micros, self._least)
        return (Price(micros, micros * _BLIND_DOUBT, estimated=True),)

    def _step_by_step(self, signature: Signature) -> Sequence[Price]:
        parts = [self._prices(key(signature.alone(step))) for step in signature.steps]
        if not all(parts):
            return ()
        native: set[int] = set()
        for step, (price, *_) in zip(signature.steps, parts, strict=True):
            native.update(step.reads[index] for index in price.native_inputs)
        micros = sum(part[0].micros for part in parts)
        spread = hypot(micros / 2, *(part[0].spread for part in parts))  # The runtime may fuse them.
        inputs = tuple(index for index in signature.images if index in native)
        return (Price(micros, spread, inputs, parts[-1][0].native_output, estimated=True),)

    def _fuses(self, text: str) -> bool:
        if text in self.table.fusions:
            return self.table.fusions[text]
        chain = parse(text)
        kind = chain.op_types
        if kind not in self._chains:
            return False
        chains, verdicts = self._chains[kind]
        if kind not in self._chain_neighbours:
            self._chain_neighbours[kind] = Neighbours(chains, verdicts)
        neighbours = self._chain_neighbours[kind]
        return verdicts[neighbours.likest(neighbours.differences(chain))]

    @functools.cached_property
    def _measured(self) -> dict[Hashable, dict[Signature, Sequence[Price]]]:
        return measured_groups(self.table)

    @functools.cached_property
    def _groups(self) -> set[tuple[str, ...]]:
        return {signature.op_types for signature, _ in self._all()}

    @functools.cached_property
    def _chains(self) -> dict[Hashable, tuple[list[Signature], list[bool]]]:
        groups: dict[Hashable, tuple[list[Signature], list[bool]]] = {}
        for text, verdict in sorted(self.table.fusions.items()):
            chain = parse(text)
            chains, verdicts = groups.setdefault(chain.op_types, ([], []))
            chains.append(chain)
            verdicts.append(verdict)
        return groups

    @functools.cached_property
    def _rejected(self) -> set[Hashable]:
        """The ops that the target never ran with these element types. A crossing is refused for its shape."""
        refused = (parse(text) for text, prices in self.table.prices.items() if not prices)
        accepted = {_typed(signature) for entries in self._measured.values() for signature in entries}
        return {_typed(signature) for signature in refused if not signature.crossing} - accepted

    @functools.cached_property
    def _has_layout(self) -> bool:
        return any(price.native_inputs or price.native_output or each.crossing for each, price in self._all())

    @functools.cached_property
    def _scale(self) -> float:
        return exp(statistics.median([slowness(signature, price) for signature, price in self._all()] or [0.0]))

    @functools.cached_property
    def _least(self) -> float:
        return min((price.micros for _, price in self._all() if price.micros), default=1.0)

    def _all(self) -> Iterable[tuple[Signature, Price]]:
        for entries in self._measured.values():
            yield from ((signature, price) for signature, prices in entries.items() for price in prices)


def measured_groups(table: CostTable) -> dict[Hashable, dict[Signature, Sequence[Price]]]:
    groups: dict[Hashable, dict[Signature, Sequence[Price]]] = {}
    for text, prices in sorted(table.prices.items()):  # The file's order must not break ties.
        if prices and not prices[0].estimated:
            signature = parse(text)
            groups.setdefault(group(signature), {})[signature] = prices
    return groups


def _typed(signature: Signature) -> Hashable:
    return signature.crossing, signature.op_types, frozenset(tensor.dtype for tensor in signature.tensors)
