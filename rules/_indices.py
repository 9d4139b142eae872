"""Products in index notation, in which a view only renames: it cuts axes into indices and groups them anew."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from eqsat_opt.egraph.build import linear, view
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View, refine
from eqsat_opt.shapes import algebra
from eqsat_opt.shapes.dims import Dim, product

Index = Hashable
Cut = dict[Index, Dim]
"""Indices in the order of the data, with their sizes. Those of size 1 are left out."""


class Unfit(Exception):
    """The sizes don't allow this arrangement."""


class Factor(NamedTuple):
    """A tensor whose elements run through these indices, whatever its shape."""

    term: Term
    sizes: Cut

    def grouped(self, groups: Sequence[Sequence[Index]]) -> Term:
        """With an axis for each group. It has size 1 if the tensor has none of the group's indices."""
        held = [[index for index in group if index in self.sizes] for group in groups]
        perm = [list(self.sizes).index(index) for group in held for index in group]
        shape = tuple(product(self.sizes[index] for index in group) for group in held)
        return view(self.term, View.of(self.term.shape, list(self.sizes.values()), perm, shape))


def cuts_of(how: View) -> tuple[list[Cut], list[Cut]]:
    """The indices in each axis of a view's source, and in each of its target."""
    pieces = refine(how.source, how.factors)
    moved = sorted(range(len(pieces or ())), key=lambda i: how.perm.index(pieces[i].right)) if pieces else []
    atoms = None if pieces is None else refine([pieces[i].size for i in moved], how.target)
    if pieces is None or atoms is None:
        raise Unfit
    source: list[Cut] = [{} for _ in how.source]
    target: list[Cut] = [{} for _ in how.target]
    for index, atom in sorted(enumerate(atoms), key=lambda entry: moved[entry[1].left]):
        source[pieces[moved[atom.left]].left][index] = atom.size
    for index, atom in enumerate(atoms):
        target[atom.right][index] = atom.size
    return source, target


def resized(cut: Cut, size: Dim) -> Cut:
    """The indices of an axis of this size that broadcasts with the cut one. Which of the two is 1 may be open."""
    if size == 1:
        return {}
    if size == product(cut.values()):
        return cut
    if len(cut) != 1:
        raise Unfit
    return dict.fromkeys(cut, size)


def factor(term: Term, cuts: Sequence[Cut]) -> Factor:
    """A tensor that broadcasts with the cut axes."""
    axes = zip(cuts[len(cuts) - term.rank :], term.shape, strict=True)
    return Factor(term, {index: part for cut, size in axes for index, part in resized(cut, size).items()})


def whole(name: Index, size: Dim) -> Cut:
    return {} if size == 1 else {name: size}


def factors_of(op: Term, result: Sequence[Cut], inner: Cut) -> tuple[Factor, Factor]:
    """The two operands of a MatMul or a Linear, given the indices of its result and those that it sums over."""
    *batch, rows, columns = result
    return factor(op.x, [*batch, rows, inner]), factor(op.args[1], [*batch, inner, columns])


def around(op: Term, position: int, cuts: Sequence[Cut]) -> tuple[Factor, list[Cut]]:
    """A product's other operand and the indices of its result, given those of the operand at `position`."""
    padded: list[Cut] = [{}] * (op.rank - len(cuts))
    *batch, first, second = [*padded, *cuts]
    given = [*batch, first, {}] if position == 0 else [*batch, {}, second]
    result = [
        resized(cut, size) if cut else whole(("result", axis), size)
        for axis, (cut, size) in enumerate(zip(given, op.shape, strict=True))
    ]
    return factors_of(op, result, second if position == 0 else first)[1 - position], result


def joint(*cuts: Mapping[Index, Dim]) -> Cut:
    indices = dict.fromkeys(index for cut in cuts for index in cut)
    return {index: reduce(algebra.broadcast, (cut.get(index, 1) for cut in cuts)) for index in indices}


def may_broadcast(x: Factor, cut: Cut, kept: Collection[Index]) -> bool:
    """Whether one of x's indices that a product sums over may be 1 at run time, while the cut has it longer."""
    return any(cut.get(index, size) != size for index, size in x.sizes.items() if index not in kept)


def _summed(x: Factor, indices: Collection[Index]) -> Factor:
    if not indices:
        return x
    if x.term.is_constant:
        raise Unfit
    apart = x.grouped([[index] for index in x.sizes])
    axes = tuple(axis for axis, index in enumerate(x.sizes) if index in indices)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(apart.shape))
    rest = {index: size for index, size in x.sizes.items() if index not in indices}
    return Factor(node("ReduceSum", apart, shape=shape, axes=axes, keepdims=1), rest)


def contracted(a: Factor, b: Factor, kept: Sequence[Index]) -> Factor:
    """The product, summed over all indices but `kept`. It follows their order as far as one MatMul can."""
    a, b = (_summed(x, x.sizes.keys() - y.sizes.keys() - set(kept)) for x, y in ((a, b), (b, a)))
    sizes = joint(a.sizes, b.sizes)
    kept = [index for index in kept if index in sizes]
    inner = [index for index in (b if a.term.is_constant else a).sizes if index not in kept]
    if a.term.is_constant and b.term.is_constant:
        raise Unfit
    if not inner:
        operands = (x.grouped([[index] for index in kept]) for x in sorted((a, b), key=lambda x: x.term.is_constant))
        result = {index: sizes[index] for index in kept}
        return Factor(node("Mul", *operands, shape=tuple(result.values())), result)
    shared = a.sizes.keys() & b.sizes.keys()
    free = list(takewhile(lambda index: index not in shared, reversed(kept)))
    # Shared indices that come last can't stay there.
    batch = kept[: len(kept) - len(free)] if free else [index for index in kept if index in shared]
    own = [index for index in kept if index not in batch]
    if own and own[-1] in a.sizes and any(index in b.sizes for index in own):
        a, b = b, a
    rows, columns = ([index for index in x.sizes if index in own] for x in (a, b))
    axes = [[index] for index in batch]
    left = a.grouped([*axes, rows, inner])
    if b.sizes.keys().isdisjoint(batch):
        term = linear(left, b.grouped([inner, columns]))
    else:
        right = b.grouped([*axes, inner, columns])
        term = node("MatMul", left, right, shape=(*(sizes[index] for index in batch), left.shape[-2], right.shape[-1]))
    return Factor(term, {index: sizes[index] for index in (*batch, *rows, *columns)})
