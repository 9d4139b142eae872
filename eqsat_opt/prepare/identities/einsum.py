"""Any Einsum as views, products and sums."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat_opt.prepare.draft import END, Draft, Size, Value, require
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.shapes.algebra import is_never_one

_UNKNOWN_SIZE = 64
"""Stands for a symbolic size when the order of the products is chosen."""


class _Factor(NamedTuple):
    value: Value
    labels: list[str]
    """One for each axis."""

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]


@lowers("Einsum")
def einsum(g: Draft, *operands: Value) -> Value:
    terms, output = _parsed(g.attribute("equation"), [g.rank(x) for x in operands])
    factors = [_diagonal(g, _Factor(x, labels)) for x, labels in zip(operands, terms, strict=True)]
    for step in _order(g, factors, output):
        chosen = [factors[place] for place in sorted(step)]
        factors = [factor for place, factor in enumerate(factors) if place not in step]
        result, *others = chosen
        while others:
            other = others.pop(0)
            result = _product(g, result, other, [*output, *(label for f in (*factors, *others) for label in f.labels)])
        factors.append(result)
    return _arranged(g, _summed(g, factors[0], output), output)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The axes under an ellipsis are labelled by their number, counted from its end."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    widths = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1))

    def labels(term: str, width: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *map(str, range(width if dots else 0, 0, -1)), *after]

    labelled = [labels(term, width) for term, width in zip(terms, widths, strict=True)]
    require(list(map(len, labelled)) == list(ranks))
    return labelled, labels(output, max(widths))


def _order(g: Draft, factors: Sequence[_Factor], output: Sequence[str]) -> list[tuple[int, ...]]:
    """Which factors to multiply in each step. Their product joins the end of the list."""
    if len(factors) <= 2:
        return [tuple(range(len(factors)))]
    sizes: dict[str, int] = {}
    for factor in factors:
        for label, size in zip(factor.labels, g.shape(factor.value), strict=True):
            sizes[label] = max(sizes.get(label, 1), size if isinstance(size, int) else _UNKNOWN_SIZE)
    number = list(sizes).index
    stand_ins = [(np.broadcast_to(0, [sizes[label] for label in f.labels]), [*map(number, f.labels)]) for f in factors]
    search = ("optimal" if len(factors) <= 5 else "greedy", sys.maxsize)
    path, _ = np.einsum_path(*(item for pair in stand_ins for item in pair), [*map(number, output)], optimize=search)
    return [tuple(map(int, step)) for step in path[1:]]


def _arranged(g: Draft, factor: _Factor, labels: Sequence[str]) -> Value:
    """In the order of the labels, with an axis of size 1 for each that it lacks."""
    ordered = g.transpose(factor.value, factor.axes([label for label in labels if label in factor.labels]))
    return g.unsqueeze(ordered, [axis for axis, label in enumerate(labels) if label not in factor.labels])


def _diagonal(g: Draft, factor: _Factor) -> _Factor:
    """In a flattened square, the diagonal's entries stand one more than a row apart."""
    x, labels = factor
    for label in (label for label in labels if labels.count(label) > 1):
        twins = [axis for axis, other in enumerate(labels) if other == label][:2]
        rest = [axis for axis in range(len(labels)) if axis not in twins]
        flat = g.reshape(g.transpose(x, rest + twins), *(g.size(x, axis) for axis in rest), g.size(x, *twins))
        picked = g.slice(flat, len(rest), 0, END, g.Add(g.vector(g.size(x, twins[0])), 1))
        return _diagonal(g, _Factor(picked, [*(labels[axis] for axis in rest), label]))
    return factor


def _summed(g: Draft, factor: _Factor, kept: Sequence[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in kept]
    if not axes:
        return factor
    is_idle = all(g.shape(factor.value)[axis] == 1 for axis in axes)
    total = g.Squeeze(factor.value, axes) if is_idle else g.ReduceSum(factor.value, axes, keepdims=0)
    return _Factor(total, [label for label in factor.labels if label in kept])


def _product(g: Draft, a: _Factor, b: _Factor, kept: Sequence[str]) -> _Factor:
    """`kept` starts with the output's labels, so that the result is near the output's order."""

    def size(factor: _Factor, label: str) -> object:
        return g.shape(factor.value)[factor.labels.index(label)]

    # An axis of size 1 broadcasts, so the other operand is summed alone along it.
    shared = [label for label in a.labels if label in b.labels and 1 not in (size(a, label), size(b, label))]
    a, b = (_summed(g, factor, [*kept, *shared]) for factor in (a, b))
    labels = [label for label in dict.fromkeys(kept) if label in a.labels + b.labels]
    summed = [label for label in shared if label not in kept]
    if not summed:
        return _Factor(g.Mul(_arranged(g, a, labels), _arranged(g, b, labels)), labels)
    a, b = _stretched(g, a, b, summed), _stretched(g, b, a, summed)
    own = [label for label in labels if (label in a.labels) != (label in b.labels)]
    if not g.is_constant(b.value) and (g.is_constant(a.value) or (own and own[0] in b.labels)):
        a, b = b, a
    batch = [label for label in labels if label not in own]
    rows, columns = ([label for label in own if label in factor.labels] for factor in (a, b))
    # Without a batch, a MatMul takes any number of axes for its rows.
    row_groups = [rows] if batch else [[label] for label in rows] or [[]]
    batch_groups = [[label] for label in batch]
    result = g.MatMul(
        _grouped(g, a, [*batch_groups, *row_groups, summed]), _grouped(g, b, [*batch_groups, summed, columns])
    )
    sizes = [g.size(f.value, axis) for f, group in ((a, rows), (b, columns)) for axis in f.axes(group)]
    return _Factor(g.reshape(result, *g.sizes(result)[: len(batch)], *sizes), batch + rows + columns)


def _stretched(g: Draft, factor: _Factor, other: _Factor, summed: Sequence[str]) -> _Factor:
    """A summed axis whose size turns out to be 1 broadcasts in an Einsum, but not in a MatMul."""
    sizes: list[Size] = [1] * len(factor.labels)
    for axis, twin in zip(factor.axes(summed), other.axes(summed), strict=True):
        size = g.shape(factor.value)[axis]
        if size != g.shape(other.value)[twin] and not is_never_one(size):
            sizes[axis] = g.size(other.value, twin)
    if all(size == 1 for size in sizes):
        return factor
    return _Factor(g.Expand(factor.value, g.vector(*sizes)), factor.labels)


def _grouped(g: Draft, factor: _Factor, groups: Sequence[Sequence[str]]) -> Value:
    """With one axis for each group of labels."""
    ordered = _arranged(g, factor, [label for group in groups for label in group])
    return g.reshape(ordered, *(g.size(factor.value, *factor.axes(group)) for group in groups))
