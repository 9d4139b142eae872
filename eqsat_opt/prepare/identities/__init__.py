"""How to write each op in others, for a back end that lacks it. Each holds for NaN, infinities and empty tensors."""

from eqsat_opt.prepare.identities import (  # noqa: F401
    activations,
    arithmetic,
    copies,
    einsum,
    images,
    indexing,
    logic,
    norms,
    products,
    reductions,
    types,
)
from eqsat_opt.prepare.identities._registry import IDENTITIES

__all__ = ["IDENTITIES"]
