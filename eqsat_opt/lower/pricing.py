"""What each offer costs at each operating point."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import CostModel, Price, Signature
from eqsat_opt.lower.kernels import Kernel
from eqsat_opt.lower.offers import Launch, Layouts, Offer, Offers
from eqsat_opt.lower.signatures import Template
from eqsat_opt.shapes.dims import Sizes

Floats = NDArray[np.float64]
_SURELY_SLOWER = 1.2


class Costs(NamedTuple):
    """Microseconds, in arrays with a row for each offer and a column for each point."""

    micros: Floats
    estimated: Floats
    """The part of `micros` that was not measured."""
    portable: Floats
    """By the portable formula."""
    doubt: Floats
    """How far off the prices of its new work may be; infinite if the target refuses that work."""

    def of(self, offers: Sequence[int]) -> "Costs":
        return Costs(*(array[list(offers)] for array in self))

    def total(self) -> "Costs":
        """With one entry for each point."""
        return Costs(*(array.sum(axis=0) for array in self))


def price(offers: Offers, cost_model: CostModel, points: Sequence[Sizes]) -> Costs:
    launches = list(dict.fromkeys(launch for offer in offers.all for launch in offer.launches))
    templates = list(dict.fromkeys(launch.template for launch in launches))
    over_launches = _summer([offer.launches for offer in offers.all], launches)
    # An error in the price of what the model does already would be on both sides of the comparison.
    known = {template for offer in offers.all if offer.is_original for template in _templates(offer)}
    unknown = set(templates) - known
    over_unknown = _summer([[each for each in _templates(offer) if each in unknown] for offer in offers.all], templates)
    is_new = np.array([not offer.is_original for offer in offers.all], bool)

    columns = []
    for sizes in points:
        signatures = {template: template.at(sizes) for template in templates}
        answers = cost_model.prices(list(dict.fromkeys(signatures.values())))
        prices = {template: answers[signature] for template, signature in signatures.items()}
        formulas = {template: _portable(signature) for template, signature in signatures.items()}
        chosen = [_price_of(launch, prices) or Price(formulas[launch.template], estimated=True) for launch in launches]
        micros = over_launches([each.micros for each in chosen])
        for index, loss in _fusion_losses(offers, prices):
            micros[index] += loss
        estimated = over_launches([each.micros * each.estimated for each in chosen])
        portable = over_launches([formulas[launch.template] for launch in launches])
        doubt = over_unknown([max((p.spread for p in prices[each]), default=0) for each in templates])
        doubt[is_new & (over_launches([not prices[launch.template] for launch in launches]) > 0)] = np.inf
        columns.append((micros, estimated, portable, doubt))
    return Costs(*(np.stack(arrays, axis=1) for arrays in zip(*columns, strict=True)))


def _summer(rows: Sequence[Sequence[object]], items: Sequence[object]) -> Callable[[Sequence[float]], Floats]:
    """From a figure for each item to the sum over each row's items."""
    column = {item: index for index, item in enumerate(items)}
    entries = np.array([column[item] for row in rows for item in row], int)
    owners = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return lambda figures: np.bincount(owners, np.array(figures, float)[entries], len(rows)).astype(float)


def _templates(offer: Offer) -> list[Template]:
    """The offer's work, fused or not."""
    if offer.kernel and offer.launches:
        return [single.template for single in offer.kernel.singles()]
    return [launch.template for launch in offer.launches]


def _portable(signature: Signature) -> float:
    is_runtimes_own = signature.crossing and signature.op_types == ("Identity",)
    return 0.0 if is_runtimes_own else formula(signature._replace(crossing=None))


def _price_of(launch: Launch, prices: Mapping[Template, Sequence[Price]]) -> Price | None:
    choices = prices[launch.template]
    return next((each for each in choices if Layouts.of(each) == launch.layouts), choices[0] if choices else None)


def _fusion_losses(offers: Offers, prices: Mapping[Template, Sequence[Price]]) -> Iterator[tuple[int, float]]:
    """A runtime can't be told to leave a chain apart. Where it is slower fused, its tail alone pays the difference.

    With symbolic sizes, a runtime seldom knows as much about shapes in a model as in a probe, and then doesn't fuse.
    """
    orbit, readers = offers.lowered.orbit, defaultdict(set)
    kernels = {id(offer.kernel): offer.kernel for offer in offers.all if offer.kernel and offer.launches}
    for kernel in (kernel for kernel in kernels.values() if kernel.is_original and not kernel.parts):
        for read in kernel.reads.values():
            readers[orbit[read.eclass]].add(read.site)
    losses = {}
    for chain in filter(_is_unavoidable, kernels.values()):
        head, tail = chain.parts
        fused, *parts = (min(prices.get(each.template, ()), default=None) for each in (chain, head, tail))
        if fused and all(parts) and len(readers[orbit[head.eclass]]) == 1:
            apart = sum(part.micros for part in parts if part)
            if fused.micros - 2 * fused.spread > _SURELY_SLOWER * apart + 1:
                losses[id(tail)] = fused.micros - apart
    return ((index, losses[id(o.kernel)]) for index, o in enumerate(offers.all) if id(o.kernel) in losses)


def _is_unavoidable(chain: Kernel) -> bool:
    is_static = not any(operand.symbolic for operand in chain.template.symbolic.operands)
    return bool(chain.parts) and is_static and not chain.multiplies
