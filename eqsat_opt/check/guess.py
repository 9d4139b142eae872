"""Sizes that such a model is served at, fitted to what this one accepts and to what a run of it costs.

Nothing here is timed or depends on the machine, so that a saved table meets the same sizes again.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations, islice

import onnx_ir as ir

from eqsat_opt.check.axes import Interface, Role, RoleSizes, Shapes, is_float
from eqsat_opt.check.inputs import Arrays, fill
from eqsat_opt.check.work import Work, WorkModel
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.reference import Feeds

_TYPICAL: RoleSizes = {
    "batch": 1,
    "channels": 3,
    "side": 224,
    "latent": 64,
    "samples": 32000,
    "tokens": 128,
    "past": 0,
    "context": 128,
}
SMALL: RoleSizes = {**_TYPICAL, "side": 64, "latent": 16, "samples": 4000, "tokens": 8, "past": 16, "context": 32}
_LENGTHS: tuple[Role, ...] = ("side", "latent", "samples", "tokens", "past", "context")
_SIDES = (512, 384, 256, 224, 192, 128, 96, 64, 48, 32, 16, 8)
_USUAL_SIZES = (224, 256, 32, 128, 28, 512, 1024, 16000)
"""For a model that calls a size open and takes only one."""

_MOST_FLOPS = 30e9
_MOST_ELEMENTS = 32 << 20
_LEAST_MAP = 4
"""Images are not served so small that their deepest feature map is narrower."""
_MOST_TRIES = 150
_MOST_WEIGHT_SIZES = 12


def spread(interface: Interface) -> list[RoleSizes]:
    """What to wish for, the most typical first."""
    roles = interface.roles
    changes: list[RoleSizes]
    if "past" in roles:
        changes = [{"tokens": 1, "past": 1024}, {}, {"batch": 16, "tokens": 1, "past": 128}]
    elif roles & {"side", "latent"}:
        changes = [{}, {"side": 32, "latent": 16, "tokens": 16}, {"batch": 2, "side": 512, "latent": 96}]
    elif "samples" in roles:
        changes = [{}, {"batch": 4, "samples": 8000}, {"samples": 160000}]
    elif "tokens" in roles:
        # A text has a few tokens at least. Vectors also come one at a time, as in a step of decoding.
        short = 1 if all(map(is_float, interface.inputs)) else 8
        changes = [{}, {"batch": 32, "tokens": short}, {"tokens": 512}, {"tokens": short}]
    else:
        changes = [{}, {"batch": 8}, {"batch": 64}]
    return [{**_TYPICAL, **change} for change in changes]


def blind_guess(interface: Interface, given: Shapes) -> Shapes:
    """One guess that needs no run. For a decoder it lies between prefill and decoding, as it stands for both."""
    return interface.shapes({**_TYPICAL, "tokens": 32, "past": 256} if "past" in interface.roles else _TYPICAL, given)


@dataclass
class Guesser:
    model: ir.Model
    compute: Callable[[Feeds], object]
    """Runs the model, or raises an EqsatError."""
    given: Shapes = field(default_factory=dict)
    data: Arrays = field(default_factory=dict)
    plain: bool = False
    """Whether the model takes only plain integers."""
    _verdicts: dict[object, bool] = field(default_factory=dict)
    _unseen: float = 0
    """The flops for each token that shapes don't show, as where sizes depend on data."""

    @cached_property
    def interface(self) -> Interface:
        return Interface.of(self.model)

    @cached_property
    def work(self) -> WorkModel:
        return WorkModel(self.model)

    def accepts(self, shapes: Shapes) -> bool:
        key = (self.plain, *shapes.items())
        if key not in self._verdicts:
            self._verdicts[key] = False
            with suppress(EqsatError):
                if not self.work.may_crash(shapes):
                    self.compute(fill(self.model, shapes, self.data, plain=self.plain))
                    self._verdicts[key] = True
        return self._verdicts[key]

    def settle(self) -> RoleSizes | None:
        """Finds how the sizes depend on each other. Gives small ones that the model accepts."""
        first = self.interface
        has_integers = not all(is_float(value) or value.name in self.data for value in first.inputs)
        for interface, sizes in islice(self._readings(first), _MOST_TRIES):
            for self.plain in (False, True) if has_integers else (False,):
                if self.accepts(interface.shapes(sizes, self.given)):
                    self.interface = interface
                    return sizes
        self.plain = False
        return None

    def guesses(self) -> Iterator[Shapes]:
        """Distinct shapes that the model accepts, the most typical first. None if it accepts nothing that was tried."""
        if (fallback := self.settle()) is None:
            return
        small = self.interface.shapes(fallback, self.given)
        self._unseen = 2 * self.work.unseen_weights()
        if "tokens" in self.interface.roles and "past" not in self.interface.roles:
            seen = self.work.at(small, fill(self.model, small, self.data, plain=self.plain))
            self._unseen += max(seen.flops - self.work.at(small).flops, 0) / max(self._tokens(small), 1)
        found: list[Shapes] = []
        # However dear the model or the given sizes are, there is room for twice the least.
        budget = max(_MOST_FLOPS, 2.1 * self._estimate(small).flops)
        for wish in sorted(spread(self.interface), key=self._distance_from_given):
            shapes = next(self._fitted(wish, fallback, budget), None if found else small)
            if shapes is not None and shapes not in found:
                yield shapes
                found.append(shapes)

    def _readings(self, first: Interface) -> Iterator[tuple[Interface, RoleSizes]]:
        """Ways to read the open axes, with sizes to try them at. The likeliest come first."""
        yield first, SMALL
        yield from self._at_sizes(first, _USUAL_SIZES)
        groups = [group for group in first.groups() if any(axis.input not in self.given for axis in group)]
        lengths = [group for group in groups if group[0].role not in ("batch", "fixed")]
        if len(lengths) > 1 and "side" not in first.roles:
            for role in ("total", "tokens", "past"):
                yield from ((first.changed(group, role), SMALL) for group in lengths)
            for one, other in combinations(lengths, 2):
                yield first.changed(one, "past").changed(other, "total"), SMALL
                yield first.changed(one, "total").changed(other, "past"), SMALL
        for factor in (1, 1 / 2, 2, 1 / 4, 4, 1 / 8, 8):
            for one, other in combinations(lengths, 2):
                yield first.changed(other, one[0].role, factor), SMALL
        for size in (*islice(dict.fromkeys(self._weight_sizes()), _MOST_WEIGHT_SIZES), 1):
            for axes in (*groups, list(chain(*lengths))):
                if self._is_affordable(changed := first.changed(axes, "fixed", size), SMALL):
                    yield changed, SMALL
        yield from self._at_sizes(first, (4, 1))  # Last, since a size of 1 broadcasts against anything.

    def _at_sizes(self, interface: Interface, lengths: Iterable[int]) -> Iterator[tuple[Interface, RoleSizes]]:
        for length in lengths:
            if self._is_affordable(interface, sizes := {**SMALL, **dict.fromkeys(_LENGTHS, length)}):
                yield interface, sizes

    def _weight_sizes(self) -> Iterator[int]:
        weights = (value.const_value for node in self.model.graph for value in node.inputs if value is not None)
        return (size for weight in weights if weight is not None for size in weight.shape.numpy() if size > 1)

    def _fitted(self, wish: RoleSizes, accepted: RoleSizes, budget: float) -> Iterator[Shapes]:
        """Shapes that the model accepts and the budget allows, the nearest to the wish first."""
        wish = self._deep_enough(wish)
        for batch in (wish["batch"], 1):
            for sizes in (*self._shrinking({**wish, "batch": batch}), {**accepted, "batch": batch}):
                if self._is_affordable(self.interface, sizes, budget):
                    for past in (sizes["past"], max(sizes["past"], 1)):
                        if self.accepts(shapes := self.interface.shapes({**sizes, "past": past}, self.given)):
                            yield shapes

    def _shrinking(self, sizes: RoleSizes) -> Iterator[RoleSizes]:
        """Round sizes, ever smaller. A batch shrinks first, but stays a batch."""
        yield sizes
        while sizes["batch"] > 2:
            yield (sizes := {**sizes, "batch": sizes["batch"] // 2})
        while (smaller := {**sizes, **{role: _step_down(role, sizes[role]) for role in _LENGTHS}}) != sizes:
            yield (sizes := smaller)

    def _deep_enough(self, wish: RoleSizes) -> RoleSizes:
        """Widens a small image until the model's deepest feature map is of some use."""
        while "side" in self.interface.roles and wish["side"] < _TYPICAL["side"] / 2:
            if self.work.at(self.interface.shapes(wish, self.given)).narrowest >= _LEAST_MAP:
                break
            wish = {**wish, "side": 2 * wish["side"]}
        return wish

    def _is_affordable(self, interface: Interface, sizes: RoleSizes, budget: float = _MOST_FLOPS) -> bool:
        work = self._estimate(interface.shapes(sizes, self.given))
        return work.flops <= budget and work.largest <= _MOST_ELEMENTS

    def _estimate(self, shapes: Shapes) -> Work:
        work = self.work.at(shapes)
        return work._replace(flops=work.flops + self._unseen * self._tokens(shapes))

    def _tokens(self, shapes: Shapes) -> int:
        sizes = self.interface.sizes(shapes)
        return sizes.get("batch", 1) * sizes.get("tokens", 1)

    def _distance_from_given(self, wish: RoleSizes) -> float:
        known = self.interface.sizes(self.given) if self.given else {}
        return sum(abs(math.log((1 + size) / (1 + wish[role]))) for role, size in known.items() if role in wish)


def _step_down(role: Role, size: int) -> int:
    if role in ("side", "latent"):
        return next((side for side in _SIDES if side < size), size)
    return size // 2 if size >= (8000 if role == "samples" else 8) else size
