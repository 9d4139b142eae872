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
    | {"moved": 0.3, "run": 0.3, "dtypes": 8.0, "grouping": 8.0, "axes": 4.0, "modes": 4.0, "values": 0.3}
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
        classes = np.array([numbers[label] for label in labels])
        # For the label, a trait counts as much as it is seen to decide it. Sizes only break ties.
        relevance = [_relevance(column, classes) + 0.01 for column in self._traits.T]
        self._label_weights = np.array([1e-4] * len(Sizes._fields) + relevance)

    def differences(self, signature: Signature) -> Floats:
        """A row for each neighbour and a column for each of `WEIGHTS`."""
        sizes, traits = describe(signature)
        codes = [self._codes.get(trait, -1) for trait in traits]
        return np.hstack([(self._sizes - sizes) ** 2, self._traits != codes])

    def likest(self, differences: Floats) -> int:
        """The neighbour that most likely has the same label."""
        return int(np.argmin(differences @ self._label_weights))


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


def _relevance(trait: NDArray[np.int_], classes: NDArray[np.int_]) -> float:
    """How much likelier two signatures are to share a class if they share the trait, from 0 to 1."""

    def pairs(*columns: NDArray[np.int_]) -> int:
        counts = np.unique(np.stack(columns), axis=1, return_counts=True)[1]
        return int((counts * (counts - 1)).sum())

    everyone = len(classes) * (len(classes) - 1)
    if pairs(classes) == everyone or not pairs(trait):
        return 0.0
    chance = pairs(classes) / everyone
    return max(0.0, (pairs(trait, classes) / pairs(trait) - chance) / (1 - chance))
