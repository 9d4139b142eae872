"""Which ops and nodes a plan's time belongs to."""

from collections import defaultdict
from collections.abc import Iterator

import onnx_ir as ir

from eqsat_opt.egraph.terms import Term
from eqsat_opt.lower.emit import ENode
from eqsat_opt.lower.objective import Plan
from eqsat_opt.lower.offers import Offer
from eqsat_opt.ops import RESHAPES

_CONVERSIONS = "(runtime's own layout changes)"


def op_types(offer: Offer) -> list[str]:
    return [step.kind for enode in offer.enodes for step in enode.spelling.steps]


def _charges(plan: Plan) -> Iterator[tuple[Offer, float]]:
    """Costs at the first point, each with an offer that names its ops. One with several outputs is named by theirs."""
    named = {need: offer for offer in plan.offers for need in offer.needs if need.eclass < 0}
    charges = zip(plan.offers, plan.costs.micros[:, 0].tolist(), strict=True)
    return ((named.get(offer.goal, offer), micros) for offer, micros in charges if micros)


def _leading(offer: Offer) -> Term | None:
    """Ops that are priced together count as the first that does any work."""
    steps = [step for enode in offer.enodes for step in enode.spelling.steps]
    return min(steps, key=lambda step: step.kind in (*RESHAPES, "Shape", "Dims"), default=None)


def time_by_op(plan: Plan) -> dict[str, float]:
    """Microseconds, the dearest first."""
    micros: dict[str, float] = defaultdict(float)
    for offer, cost in _charges(plan):
        kind = step.kind if (step := _leading(offer)) else _CONVERSIONS
        micros["Shape" if kind == "Dims" else kind] += cost
    return dict(sorted(micros.items(), key=lambda entry: -entry[1]))


def time_by_node(plan: Plan) -> dict[ir.Node, float]:
    """Microseconds, for the plan of a model as written. A change of layout counts towards the node that it follows."""
    makers: dict[int, ENode] = {enode.eclass: enode for enode in plan.enodes}
    micros: dict[ir.Node, float] = defaultdict(float)
    for offer, cost in _charges(plan):
        maker = makers.get(offer.goal.eclass)
        step = _leading(offer) or (maker.spelling.root if maker else None)
        if step and "node" in step.attrs:
            micros[step["node"]] += cost
    return dict(micros)
