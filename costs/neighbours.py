"""Estimates from the most similar signatures of the same ops."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eqsat_opt.costs.features import Sizes, Traits, describe
from eqsat_opt.costs.signature import Signature

Floats = NDArray[np.float64]

WEIGHTS = (
    dict.fromkeys(Sizes._fields, 0.1)
    | dict.fromkeys(Traits._fields, 1.0)
    | {
        "moved": 0.3,
        "run": 0.3,
        "dtypes": 8.0,
        "grouping": 8.0,
        "axes": 4.0,
        "mode": 8.0,
        "values": 0.3,
        "ops": 0.2,
        "wiring": 0.2,
    }
)
"""How much a difference in each feature counts, unless the table has tuned values."""
_NEAREST = 5


class Neighbours:
    """Signatures of the same ops, each with a label, such as its layouts or whether it fuses."""

    def __init__(self, signatures: Sequence[Signature], labels: Sequence[Hashable]) -> None:
        sizes, traits = zip(*map(describe, signatures), strict=True)
        self._codes: dict[Hashable, int] = {}
        self._sizes = np.array(sizes)
        self._traits = np.array([[self._codes.setdefault(t, len(self._codes)) for t in row] for row in traits])
        numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        self._classes = np.array([numbers[label] for label in labels])
        self._rankings: dict[bytes, list[int]] = {}

    def differences(self, signature: Signature) -> Floats:
        """A row for each neighbour and a column for each of `WEIGHTS`."""
        sizes, traits = describe(signature)
        codes = [self._codes.get(trait, -1) for trait in traits]
        return np.hstack([(self._sizes - sizes) ** 2, self._traits != codes])

    def likest(self, differences: Floats) -> int:
        """The neighbour that most likely has the same label, by a decision tree that grows as it is asked."""
        same = differences[:, len(Sizes._fields) :] == 0
        rows = np.arange(len(same))
        images = Traits._fields.index("images")  # A label names operands, so their number comes first.
        while True:
            subsets = (rows[same[rows, trait]] for trait in (images, *self._ranking(rows)))
            subset = next((each for each in subsets if 0 < len(each) < len(rows)), None)
            if subset is None:
                return int(rows[np.argmin(differences[rows] @ weight_vector({}))])
            rows = subset

    def _ranking(self, rows: NDArray[np.int_]) -> list[int]:
        """The traits that bear on the label among these neighbours, the most telling first."""
        if rows.tobytes() not in self._rankings:
            purity = np.array([_purity(column, self._classes[rows]) for column in self._traits[rows].T])
            gain = purity - _purity(np.zeros_like(rows), self._classes[rows])
            self._rankings[rows.tobytes()] = [int(i) for i in np.argsort(-gain, kind="stable") if gain[i] > 1e-9]
        return self._rankings[rows.tobytes()]


def weight_vector(tuned: Mapping[str, float]) -> Floats:
    return np.array([tuned.get(name, default) for name, default in WEIGHTS.items()])


def blend(distances: Floats, values: Floats) -> tuple[Any, Any]:
    """The mean and the deviation of the nearest values, along the last axis."""
    nearest = np.argsort(distances, axis=-1, kind="stable")[..., :_NEAREST]
    distances, values = (np.take_along_axis(array, nearest, -1) for array in (distances, values))
    shares = (distances + 0.05) ** -2.0
    shares /= shares.sum(-1, keepdims=True)
    mean = (shares * values).sum(-1)
    return mean, np.sqrt((shares * (values - mean[..., None]) ** 2).sum(-1))


def _purity(trait: NDArray[np.int_], classes: NDArray[np.int_]) -> float:
    """The chance that two signatures with the same trait are in the same class."""
    counts = np.zeros((trait.max() + 1, classes.max() + 1))
    np.add.at(counts, (trait, classes), 1)
    return float(((counts**2).sum(axis=1) / np.maximum(1, counts.sum(axis=1))).sum() / len(classes))
