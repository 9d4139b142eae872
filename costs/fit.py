"""Tunes the estimator to measured prices, and tests it on prices that it was not tuned to."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from eqsat_opt.costs.estimate import Group, kernel_kind, measured_groups
from eqsat_opt.costs.neighbours import WEIGHTS, Floats, blend, weight_vector
from eqsat_opt.costs.notation import key
from eqsat_opt.costs.table import CostTable
from eqsat_opt.errors import EqsatError

_FOLDS = 5
_CANDIDATES = 24
_MOST_CASES = 1000
_SHARED = -1
_FAR = 1e6


class Errors(NamedTuple):
    median: float
    weighted: float
    """The mean relative error, with each price counting by its time."""


class HeldOut(NamedTuple):
    cases: int
    default: Errors
    tuned: Errors


class Fit(NamedTuple):
    parameters: dict[str, float]
    """For `CostTable.estimator`, tuned to all the data."""
    folds: dict[int, HeldOut]
    """By the position of the table left out, or by the part of a single table."""
    overall: HeldOut


class _Cases(NamedTuple):
    """Prices to estimate, each with its likeliest neighbours from other folds."""

    fold: NDArray[np.int_]
    micros: Floats
    differences: Floats
    misses: Floats
    """The logarithm of each neighbour's estimate over the truth."""
    their_fold: NDArray[np.int_]
    absent: NDArray[np.bool_]

    def only(self, rows: NDArray[np.bool_] | slice) -> "_Cases":
        return _Cases._make(column[rows] for column in self)

    def without(self, fold: int) -> "_Cases":
        rest = self._replace(absent=self.absent | (self.their_fold == fold))
        return rest.only((rest.fold != fold) & ~rest.absent.all(axis=1))

    def log_errors(self, weights: Floats) -> Floats:
        return np.asarray(blend(self.differences @ weights + _FAR * self.absent, self.misses)[0])


def fit(tables: Sequence[CostTable]) -> Fit:
    """Leaves out each table in turn; of a single table, each fifth. Signatures that tables share are never tested."""
    cases = _cases(tables)
    default = weight_vector({})
    parts = {int(fold): cases.only(cases.fold == fold) for fold in np.unique(cases.fold)}
    results = {
        fold: np.array([part.micros, part.log_errors(default), part.log_errors(_tune(cases.without(fold)))])
        for fold, part in parts.items()
    }
    parameters = {name: float(f"{value:.3g}") for name, value in zip(WEIGHTS, _tune(cases), strict=True)}
    folds = {fold: _held_out(result) for fold, result in results.items()}
    return Fit(parameters, folds, _held_out(np.hstack(list(results.values()))))


def _cases(tables: Sequence[CostTable]) -> _Cases:
    merged = CostTable.merge(tables)
    if len(tables) == 1:
        folds = {text: number % _FOLDS for number, text in enumerate(sorted(merged.prices))}
    else:
        counts = Counter(text for table in tables for text in table.prices)
        folds = {text: i if counts[text] == 1 else _SHARED for i, table in enumerate(tables) for text in table.prices}
    default = weight_vector({})
    rows = []
    for entries in measured_groups(merged).values():
        group = Group(entries)
        their_folds = np.array([folds[key(signature)] for signature in entries])
        for row, (signature, prices) in enumerate(group.entries):
            differences = group.neighbours.differences(signature)
            for price in prices:
                slowness = group.slowness[kernel_kind(price)]
                usable = np.flatnonzero((their_folds != their_folds[row]) & ~np.isnan(slowness))
                if their_folds[row] == _SHARED or not usable.size or not price.micros:
                    continue
                nearest = np.resize(usable[np.argsort(differences[usable] @ default)], _CANDIDATES)
                absent = np.arange(_CANDIDATES) >= usable.size
                misses = slowness[nearest] - slowness[row]
                rows.append(
                    (their_folds[row], price.micros, differences[nearest], misses, their_folds[nearest], absent)
                )
    if not rows:
        raise EqsatError("too few measurements to fit: no price has another of the same op to be estimated from")
    return _Cases(*map(np.array, zip(*rows, strict=True)))


def _tune(cases: _Cases) -> Floats:
    start = np.log(weight_vector({}))
    if not len(cases.fold):
        return np.exp(start)
    cases = cases.only(slice(None, None, len(cases.fold) // _MOST_CASES + 1))
    # Long kernels matter most, but a handful of them must not decide alone.
    shares = np.sqrt(cases.micros) / np.sqrt(cases.micros).sum()

    def loss(logs: Floats) -> float:
        error = shares @ np.hypot(cases.log_errors(np.exp(logs)), 0.02)
        return float(100 * error + 50 * np.sum((logs - start) ** 2) / len(shares))

    bounds = [(each - 3, each + 3) for each in start]
    return np.exp(minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"maxiter": 15, "eps": 0.05}).x)


def _held_out(result: Floats) -> HeldOut:
    micros, *logs = result
    default, tuned = (np.abs(np.expm1(each)) for each in logs)
    errors = (Errors(float(np.median(each)), float(np.average(each, weights=micros))) for each in (default, tuned))
    return HeldOut(len(micros), *errors)
