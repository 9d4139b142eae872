"""Runs an op in another layout: given a view of one of its tensors, finds the matching views of the others."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from eqsat_opt.egraph.build import reshape, trimmed, view
from eqsat_opt.egraph.roles import Role, aligned_operands, blended_axes, roles, trailing_axes
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View, argsort, is_static, refine, static
from eqsat_opt.ops import ELEMENTWISE, ROWS
from eqsat_opt.shapes.dims import Dim, Shape, product

RESULT = -1
"""The position of an op's result among its tensors."""
MAX_INDICES = 1 << 14


class _Run(NamedTuple):
    """Neighbouring axes that the op can't tell apart."""

    size: Dim
    role: Role
    holders: tuple[bool, ...]
    """Which tensors have these axes. The others broadcast along them."""
    axis: int


class _Atom(NamedTuple):
    """A factor that lies within one run and within one new axis."""

    size: Dim
    run: _Run
    old_place: tuple[int, int]
    new_axis: int


class Layout(NamedTuple):
    views: tuple[View, ...]
    """For each tensor, from the old layout to the new one."""
    atoms: tuple[_Atom, ...]

    def new_axes(self, role: Role) -> dict[int, int]:
        return {atom.run.axis: atom.new_axis for atom in self.atoms if atom.run.role is role}


def _runs(axis_roles: Sequence[Role], shapes: Sequence[Shape], lead: Shape) -> list[_Run] | None:
    runs: list[_Run] = []
    for axis, (role, size) in enumerate(zip(axis_roles, lead, strict=True)):
        is_uneven = any(shape[axis] not in (1, size) for shape in shapes)  # Only a run tells which broadcasts.
        if role is Role.WHOLE or (is_uneven and role is Role.FREE and size != 1):
            runs.append(_Run(size, Role.WHOLE, (True,) * len(shapes), axis))
            continue
        if is_uneven:
            return None
        holders = tuple(shape[axis] == size for shape in shapes)
        if size != 1 and runs and (runs[-1].role, runs[-1].holders) == (role, holders):
            runs[-1] = runs[-1]._replace(size=runs[-1].size * size)
        elif size != 1:
            runs.append(_Run(size, role, holders, axis))
    return runs


def _atoms(runs: Sequence[_Run], how: View) -> list[_Atom] | None:
    """The atoms in their new order."""
    pieces = refine([run.size for run in runs], how.factors)
    if pieces is None:
        return None
    pieces.sort(key=lambda piece: how.perm.index(piece.right))
    cuts = refine([piece.size for piece in pieces], how.target)
    if cuts is None:
        return None
    atoms = [
        _Atom(cut.size, runs[pieces[cut.left].left], (pieces[cut.left].left, pieces[cut.left].right), cut.right)
        for cut in cuts
    ]
    # A view does not say where an axis of size 1 goes. Any spare axis is right; a leading one is most likely a batch.
    spare = [axis for axis, size in enumerate(how.target) if size == 1]
    for place, run in reversed(list(enumerate(runs))):
        if run.size == 1:
            if not spare:
                return None
            atoms.append(_Atom(1, run, (place, 0), spare.pop(-1 if run.axis else 0)))
    return sorted(atoms, key=lambda atom: atom.new_axis)


@lru_cache(maxsize=1 << 14)
def _layout(axis_roles: tuple[Role, ...], shapes: tuple[Shape, ...], how: View, mixes: bool) -> Layout | None:
    rank = len(axis_roles)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    runs = _runs(axis_roles, padded, (1,) * (rank - len(how.source)) + how.source)
    atoms = None if runs is None else _atoms(runs, how)
    if atoms is None:
        return None
    for atom in atoms:
        for other in (other for other in atoms if other is not atom):
            if atom.run.role is Role.WHOLE and other.run is atom.run:
                return None
            alike = other.run.role is atom.run.role is not Role.WHOLE and other.run.holders == atom.run.holders
            if other.new_axis == atom.new_axis and not (alike or mixes):
                return None
    old_order = argsort([atom.old_place for atom in atoms])
    views = []
    for i, shape in enumerate(padded):
        sizes = [shape[a.run.axis] if a.run.role is Role.WHOLE else a.size if a.run.holders[i] else 1 for a in atoms]
        target = tuple(
            product(size for size, atom in zip(sizes, atoms, strict=True) if atom.new_axis == axis)
            for axis in range(len(how.target))
        )
        views.append(View.of(shapes[i], [sizes[j] for j in old_order], argsort(old_order), target))
    return Layout(tuple(views), tuple(atoms))


def _spread_indices(term: Term, layout: Layout, axis: int) -> tuple[int, ...] | None:
    """A Take's indices along a new axis, which may hold other factors too."""
    atoms = [atom for atom in layout.atoms if atom.new_axis == axis]
    sizes = [term.x.shape[term["axis"]] if atom.run.role is Role.WHOLE else atom.size for atom in atoms]
    if len(atoms) == 1:
        return tuple(term["indices"])
    if not is_static(sizes) or np.prod(static(sizes)) > MAX_INDICES:
        return None
    place = next(i for i, atom in enumerate(atoms) if atom.run.role is Role.WHOLE)
    grid = np.arange(np.prod(static(sizes))).reshape(static(sizes))
    return tuple(grid.take(term["indices"], place).ravel().tolist())


def _moved_attributes(term: Term, layout: Layout, rank: int) -> dict[str, Any] | None:
    row, places = ROWS[term.kind], layout.new_axes(Role.WHOLE)
    if any(places[term.rank - back] != rank - back for back in range(1, trailing_axes(term) + 1)):
        return None
    if rank not in row.ranks or (row.per_axis and not rank):  # Runtimes refuse to pad, tile or resize a scalar.
        return None
    attrs: dict[str, Any] = {}
    if "axis" in term.attrs:
        attrs["axis"] = places[term["axis"]]
    if "axes" in term.attrs:
        reduced = sorted({atom.new_axis for atom in layout.atoms if atom.run.role is Role.REDUCED})
        attrs["axes"] = tuple(reduced if row.reduces else [places[axis] for axis in term["axes"]]) or None
    if "indices" in term.attrs:
        attrs["indices"] = _spread_indices(term, layout, attrs["axis"])
        if attrs["indices"] != term["indices"] and "undo" in term.attrs:
            return None
    old_axes = {new: old for old, new in places.items()}
    for name in row.per_axis.keys() & term.attrs.keys():
        attrs[name] = tuple(
            term[name][block * term.rank + old_axes[axis]] if axis in old_axes else idle
            for block, idle in enumerate(row.per_axis[name])
            for axis in range(rank)
        )
    return None if None in attrs.values() else attrs


def relayout(term: Term, position: int, how: View) -> tuple[Term, View] | None:
    """The op run on the view `how` of its tensor at `position`, and the view from the old result to the new one."""
    axis_roles = roles(term)
    if axis_roles is None or position not in (positions := [*aligned_operands(term), RESULT]):
        return None
    if ROWS[term.kind].pools_all and term["output"]:  # A summary of all elements has no layout.
        return None if position == RESULT else (term.on(view(term.x, how)), View.reshape((), ()))
    # Only a Take can work along an axis that shares a new axis with others. Its operand must lead.
    mixes = term.kind == "Take" and position != RESULT
    shapes = (*(term.args[p].shape for p in positions[:-1]), term.shape)
    layout = _layout(tuple(axis_roles), shapes, how, mixes)
    attrs = layout and _moved_attributes(term, layout, len(how.target))
    if layout is None or attrs is None:
        return None
    args = list(term.args)
    for p, operand_view in zip(positions[:-1], layout.views, strict=False):
        args[p] = view(args[p], operand_view)
    # An operand that relied on broadcasting still does, as long as another has the full rank.
    loose = [p for p in positions[:-1] if args[p].is_constant or term.args[p].rank < term.rank]
    if term.kind in (*ELEMENTWISE, "Norm") and len(loose) < len(positions) - 1:
        for p in loose:
            args[p] = trimmed(args[p]) if product(args[p].shape) != 1 else reshape(term.args[p], ())
    moved = term.on(*args, shape=layout.views[-1].target, **attrs)
    places = layout.new_axes(Role.WHOLE)
    return (moved, layout.views[-1]) if blended_axes(moved) == {places[axis] for axis in blended_axes(term)} else None
