"""Guards on the values of constants."""

import numpy as np

from eqsat_opt.egraph.terms import Array, Term
from eqsat_opt.egraph.views import static

_SMALL = 1 << 14


def peek(term: Term) -> Array | None:
    """The elements of a constant that is small enough to read."""
    return term.array() if term.is_constant and np.prod(static(term.shape)) <= _SMALL else None


def is_all(term: Term, value: float) -> bool:
    elements = peek(term)
    return elements is not None and bool(np.all(elements == value))


def is_within(term: Term, bound: float) -> bool:
    """An omitted constant is. Infinities and NaN are not."""
    elements = peek(term)
    return not term or (elements is not None and bool(np.all(np.abs(elements.astype(np.float64)) <= bound)))
