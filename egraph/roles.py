"""What an op does to each axis, by its row in the table of ops. Every commuting rule follows from this."""

from enum import Enum, auto

from eqsat_opt.egraph.terms import Term
from eqsat_opt.ops import ALL, QUANTIZERS, ROWS


class Role(Enum):
    FREE = auto()
    """Each index is treated alike and apart from the others. The axis may be moved, split and merged."""
    REDUCED = auto()
    """All indices are pooled, in no order. The axis may be moved, split, and merged with its like."""
    WHOLE = auto()
    """The op works along the axis, which may only be moved."""


def aligned_operands(term: Term) -> list[int]:
    # Blocked scales have the shape of the data.
    aligned = ALL if term.kind in QUANTIZERS and term.attrs.get("block_size") else ROWS[term.kind].aligned
    return [position for position, arg in enumerate(term.args) if arg and position in aligned]


def trailing_axes(term: Term) -> int:
    return int(term.attrs.get("trailing", ROWS[term.kind].trailing))


def blended_axes(term: Term) -> set[int]:
    """Where a Resize interpolates. Its kernel blends some axes of scale 1 too, and a weight of 0 carries a NaN."""
    scales = term.attrs.get("scales", ())
    if term.attrs.get("mode", "nearest") == "nearest" or all(scale == 1 for scale in scales):
        return set()
    image = (2, 3) if term.rank == 4 and scales[1] == 1 else (1, 2) if term.rank == 4 else range(term.rank)[-3:]
    return {axis for axis, scale in enumerate(scales) if scale != 1 or (axis in image and term.shape[axis] != 1)}


def roles(term: Term) -> list[Role] | None:
    """What the op does to each axis of its result, if that is known."""
    row = ROWS.get(term.kind)
    if row is None or not term.attrs.get("keepdims", 1) or term.attrs.get("axes") == ():
        return None
    if term.kind == "Idiom" and not term["elementwise"]:
        return None
    if row.pools_all:
        return [Role.REDUCED] * term.rank
    result = [Role.FREE] * (term.rank - trailing_axes(term)) + [Role.WHOLE] * trailing_axes(term)
    if "axis" in term.attrs:
        result[term["axis"]] = Role.WHOLE
    for axis in term.attrs.get("axes", ()):
        result[axis] = Role.REDUCED if row.reduces else Role.WHOLE
    for axis in blended_axes(term):
        result[axis] = Role.WHOLE
    for name, idle in row.per_axis.items():
        for place, entry in enumerate(term.attrs.get(name, ())):
            if entry != idle[place // term.rank]:
                result[place % term.rank] = Role.WHOLE
    return result
