"""Which ops and nodes a plan's time belongs to."""

from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from eqsat_opt.costs.work import VIEWS
from eqsat_opt.lower.emit import Recipe
from eqsat_opt.lower.offers import Offer
from eqsat_opt.lower.plan import Plan

_CONVERSIONS = "(runtime's own layout changes)"


def op_types(offer: Offer) -> list[str]:
    return [step.kind for recipe in offer.recipes for step in recipe.spelling.steps]


def _charges(plan: Plan) -> Iterator[tuple[Offer, float]]:
    """Each cost, with an offer that names its ops. An op with several outputs is named only by their offers."""
    named = {need: offer for offer in plan.offers for need in offer.needs if need.eclass < 0}
    return ((named.get(offer.goal, offer), offer.cost.micros) for offer in plan.offers if offer.cost.micros)


def time_by_op(plan: Plan) -> dict[str, float]:
    """Microseconds, the dearest first. Ops that are priced together count as the first that does any work."""
    micros: dict[str, float] = defaultdict(float)
    for offer, cost in _charges(plan):
        kinds = ["Shape" if kind == "Dims" else kind for kind in op_types(offer)]
        micros[min(kinds, key=lambda kind: kind in VIEWS or kind == "Shape", default=_CONVERSIONS)] += cost
    return dict(sorted(micros.items(), key=lambda entry: -entry[1]))


def time_by_node(plan: Plan) -> dict[ir.Node, float]:
    """Microseconds, for the plan of a model as written. A change of layout counts towards the node that it follows."""
    makers: dict[int, Recipe] = {recipe.eclass: recipe for recipe in plan.recipes}
    micros: dict[ir.Node, float] = defaultdict(float)
    for offer, cost in _charges(plan):
        recipe = offer.recipes[0] if offer.recipes else makers.get(offer.goal.eclass)
        if recipe and recipe.spelling.is_original:
            micros[recipe.spelling.root["node"]] += cost
    return dict(micros)
