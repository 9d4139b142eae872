"""Gathers that only reorder, and scatters that overwrite everything."""

from functools import partial

from eqsat_opt.prepare.draft import Draft, Identity, Results, Value, require
from eqsat_opt.prepare.grids import line_of
from eqsat_opt.prepare.identities import IDENTITIES
from eqsat_opt.prepare.identities.indexing import grid_as_gathers
from eqsat_opt.shapes.dims import product


def whole_gather(g: Draft, x: Value, indices: Value) -> Value:
    """Gather(x, Range(0, size)) = x. The search knows the same of constant indices."""
    require(not g.is_constant(indices))
    axis, line = g.axis(x), line_of(g, indices)
    require(line.entries is None and line.size == g.shape(x)[axis] == product(g.shape(indices)))
    return g.unsqueeze(x, [axis + place for place in range(g.rank(indices)) if place != line.axis])


def reordering_gather(g: Draft, x: Value, indices: Value) -> Results:
    require(product(g.shape(x)) == product(g.shape(g.node.outputs[0])))
    return grid_as_gathers(g, x, indices)


def _overwrite(identity: Identity, g: Draft, x: Value, indices: Value, updates: Value) -> Results:
    require(product(g.shape(x)) == product(g.shape(updates)))
    return identity(g, x, indices, updates)


def overwrites(kind: str) -> list[Identity]:
    return [partial(_overwrite, identity) for identity in IDENTITIES[kind]]
