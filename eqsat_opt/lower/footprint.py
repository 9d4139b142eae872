"""How many bytes offers take, in the file and once a runtime has loaded it."""

from collections.abc import Hashable, Iterable, Sequence
from math import inf, prod
from typing import NamedTuple

from eqsat_opt.costs.work import nbytes
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import is_static, static
from eqsat_opt.lower.emit import ENode
from eqsat_opt.lower.offers import Offer
from eqsat_opt.model.graphs import NODE_BYTES
from eqsat_opt.shapes.dims import Sizes


class Footprint(NamedTuple):
    file: float = inf
    loaded: float = inf


def footprint(offers: Sequence[Offer]) -> Footprint:
    stored = file_bytes([enode for offer in offers for enode in offer.enodes])
    return Footprint(stored, stored + sum(map(copied_bytes, offers)))


def working_bytes(offers: Sequence[Offer], points: Sequence[Sizes]) -> int:
    """The least that a run needs beside the weights: the tensors of its largest kernel."""
    templates = {launch.template for offer in offers for launch in offer.launches}
    tensors = (template.at(sizes).tensors for template in templates for sizes in points)
    return max((sum(nbytes(tensor) for tensor in each if not tensor.constant) for each in tensors), default=0)


def file_bytes(enodes: Sequence[ENode]) -> int:
    return sum(constant_bytes(enodes).values()) + NODE_BYTES * len({enode.eclass for enode in enodes})


def constant_bytes(enodes: Iterable[ENode]) -> dict[Hashable, int]:
    def size(term: Term) -> int:
        return int(prod(static(term.shape)) * term.dtype.itemsize) if term.dtype.name != "STRING" else 0

    return {term["value"]: size(term) for enode in enodes for term in enode.spelling.constants}


def copied_bytes(offer: Offer) -> int:
    """What a runtime computes while it loads: constants that it folds, and weights in its own layout."""
    if offer.kernel is None:
        return 0
    signature = offer.kernel.template.symbolic
    if not offer.launches:
        return sum(nbytes(output) for output in signature.steps[-1].outputs if is_static(output.shape))
    weights = (operand for operand in signature.operands if operand.constant and is_static(operand.shape))
    return sum(map(nbytes, weights)) if offer.launches[0].layouts.native_output else 0
