"""Guards on the values of constants. A new constant must hold what the old ones held."""

from math import sqrt

import numpy as np

from eqsat_opt.egraph.estimates import LARGEST_READ, MOST_LOSS
from eqsat_opt.egraph.terms import Array, Term
from eqsat_opt.egraph.views import static

_LARGEST_FACTOR = 2.0**32


def peek(term: Term) -> Array | None:
    """The elements of a constant that is small enough to read."""
    return term.array() if term.is_constant and np.prod(static(term.shape)) <= LARGEST_READ else None


def is_all(term: Term, value: float) -> bool:
    elements = peek(term)
    return elements is not None and bool(np.all(elements == value))


def peak(term: Term) -> float:
    """The largest magnitude in a constant of any size, or NaN if it has one. 0 for an omitted one."""
    return float(np.abs(term.array()).max(initial=0)) if term else 0.0


def stays_in_range(*factors: Term) -> bool:
    """Whether any two of the constants can be multiplied, and meet the data sooner or later, within their type's range.

    Weights that are too large to read are taken to, as is an omitted factor.
    """
    for factor in (factor for factor in factors if peek(factor) is not None):
        limit = min(_LARGEST_FACTOR, sqrt(factor.dtype.max))
        if (size := peak(factor)) and not 1 / limit <= size <= limit:
            return False
    return True


def keeps_digits(*shifts: Term) -> bool:
    """Whether the addends are small enough to cancel against the data, as in (x - mean) * w, at little loss.

    A rule that moves a shift past a factor asks this of the shift before and after.
    """
    return all(peak(shift) <= MOST_LOSS for shift in shifts)


def absorbs(first: Term, later: Term) -> bool:
    """Whether (x + first) + later keeps digits that x + (first + later) loses: an epsilon, or a large shift's rest."""
    return bool(first and later) and not (peak(later) == 0 or peak(first) <= MOST_LOSS * min(peak(later), 1))
