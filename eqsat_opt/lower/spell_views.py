"""The ways to write a view in ONNX. Prices choose among them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat_opt.egraph.build import literal
from eqsat_opt.egraph.dialect import Dialect, Spelling, node
from eqsat_opt.egraph.relayout import MAX_INDICES
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View, argsort, permuted
from eqsat_opt.shapes.algebra import choose, may_be_empty
from eqsat_opt.shapes.dims import Dim, Shape, divide, product

CHANNELS_LAST, CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_LOW_RANK = 4


def spell_view(x: Term, view: View, dialect: Dialect) -> list[Spelling]:
    spellings: dict[tuple[object, ...], Spelling] = {}
    for root in _roots(x, view, dialect):
        if root is not None and root is not x and dialect.allows(spelling := Spelling(root)):
            spellings.setdefault(tuple((step.kind, step.shape) for step in spelling.steps), spelling)
    return list(spellings.values())


def _roots(x: Term, view: View, dialect: Dialect) -> Iterator[Term | None]:
    if not view.moves_data:
        yield _reshaped(x, view.target, dialect)
        return
    yield from _with_one_transpose(x, view, dialect)
    if len(view.perm) > _LOW_RANK:
        yield _in_low_rank(x, view, dialect)
    if len(view.source) == len(view.target) == 4:
        yield from _as_block_op(x, view, dialect.opset)
        if dialect.measured and view.as_transpose() is None:
            yield _through_channels_last(x, view, dialect)
    for axis, size in enumerate(view.target if view.source == view.target else ()):
        if isinstance(size, int) and size <= MAX_INDICES and (order := view.order_along(axis)):
            yield node("Gather", x, literal(order), axis=axis)


def _transposed(x: Term | None, perm: Sequence[int]) -> Term | None:
    return x and node("Transpose", x, shape=permuted(x.shape, perm), perm=tuple(perm))


def _with_one_transpose(x: Term, view: View, dialect: Dialect) -> list[Term]:
    """On the axes of the source or the target if possible, since that saves a Reshape."""
    if perm := view.as_transpose():
        roots = [_transposed(x, perm)]
    else:
        perm, back = view.source_perm(), view.inverse().source_perm()
        roots = [
            _reshaped(_transposed(x, perm), view.target, dialect) if perm else None,
            _transposed(_reshaped(x, permuted(view.target, back), dialect), argsort(back)) if back else None,
        ]
    if allowed := [root for root in roots if root and dialect.allows(Spelling(root))]:
        return allowed
    root = _reshaped(_transposed(_reshaped(x, view.factors, dialect), view.perm), view.target, dialect)
    return [root] if root else []


def _in_low_rank(x: Term, view: View, dialect: Dialect) -> Term | None:
    """Swaps two neighbouring blocks of factors at a time, which takes rank 4 at most."""
    order = list(range(len(view.perm)))
    result: Term | None = x
    for start in range(len(order)):
        middle = end = order.index(view.perm[start])
        while middle > start and end < len(order) and order[end] == view.perm[start + end - middle]:
            end += 1
        if middle > start:
            blocks = order[:start], order[start:middle], order[middle:end], order[end:]
            sizes = tuple(product(permuted(view.factors, block)) for block in blocks)
            swap = View.transpose(sizes, (0, 2, 1, 3))
            result = _transposed(_reshaped(result, swap.factors, dialect), swap.perm)
            order = [*blocks[0], *blocks[2], *blocks[1], *blocks[3]]
    return _reshaped(result, view.target, dialect)


def _as_block_op(x: Term, view: View, opset: int) -> Iterator[Term]:
    for op_type, forward, modes in (
        ("DepthToSpace", view, ("DCR", "CRD") if opset >= 11 else ("DCR",)),
        ("SpaceToDepth", view.inverse(), ("DCR",)),
    ):
        block = divide(forward.target[2], forward.source[2])
        for mode in modes:
            if isinstance(block, int) and forward == View.depth_to_space(forward.source, [block] * 2, mode):
                yield node(op_type, x, shape=view.target, blocksize=block, **({"mode": mode} if mode == "CRD" else {}))


def _through_channels_last(x: Term, view: View, dialect: Dialect) -> Term | None:
    """Whole rows of channels move fast, and a runtime with a layout of its own absorbs the outer Transposes."""
    back = View.transpose(view.source, CHANNELS_LAST).inverse().then(view)
    inner = back and back.then(View.transpose(view.target, CHANNELS_LAST))
    last = _transposed(x, CHANNELS_LAST)
    if inner is None or last is None or inner.perm[-1:] != (len(inner.perm) - 1,):
        return None
    return _transposed(next(_roots(last, inner, replace(dialect, measured=False)), None), CHANNELS_FIRST)


def _reshaped(x: Term | None, shape: Shape, dialect: Dialect) -> Term | None:
    """All spellings of a Reshape cost the same, so this is the plainest that the dialect allows."""
    if x is None or x.shape == shape:
        return x
    return next((root for root in _reshapes(x, shape, dialect) if _allows_step(root, dialect)), None)


def _allows_step(root: Term, dialect: Dialect) -> bool:
    return dialect.allows(Spelling(root.on(Term("Opaque", (), root.x.dtype, root.x.shape))))


def _reshapes(x: Term, shape: Shape, dialect: Dialect) -> Iterator[Term]:
    if (entries := _constant_entries(x.shape, shape)) is not None:
        if dialect.opset >= 5:
            yield node("Reshape", x, literal(entries), shape=shape)
        else:
            yield Term("Reshape", (x,), x.dtype, shape, {"shape": entries})
    for op_type, axes in (("Squeeze", _added_ones(shape, x.shape)), ("Unsqueeze", _added_ones(x.shape, shape))):
        if axes and dialect.opset >= 13:
            yield node(op_type, x, literal(axes), shape=shape)
        elif axes:
            yield node(op_type, x, shape=shape, axes=axes)
    for axis in range(x.rank + 1):
        if shape == (product(x.shape[:axis]), product(x.shape[axis:])):
            yield node("Flatten", x, shape=shape, axis=axis)
    if entries is None and (dialect.opset >= 14 or _keeps_zeros(x.shape, shape)) and (sizes := dialect.sizes(shape, x)):
        yield node("Reshape", x, sizes, shape=shape, **({"allowzero": 1} if dialect.opset >= 14 else {}))
    if perm := View.reshape(x.shape, shape).as_transpose():
        yield node("Transpose", x, shape=shape, perm=perm)


def _keeps_zeros(source: Shape, target: Shape) -> bool:
    """Without allowzero, an entry that turns out to be 0 copies the source's size, which must then be 0 too."""
    copied = all(choose(size, size, old) == size for size, old in zip(target, source, strict=False))
    return copied and not may_be_empty(target[len(source) :])


def _constant_entries(source: Shape, target: Shape) -> tuple[int, ...] | None:
    """0 copies a size and -1 is the rest. Together they fail when the copied size is 0."""
    symbolic = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
    changed = [axis for axis in symbolic if source[axis : axis + 1] != target[axis : axis + 1]]
    if len(changed) > 1 or (changed and may_be_empty(target[axis] for axis in symbolic if axis not in changed)):
        return None
    return tuple(size if isinstance(size, int) else -1 if axis in changed else 0 for axis, size in enumerate(target))


def _added_ones(short: Sequence[Dim], long: Sequence[Dim]) -> tuple[int, ...] | None:
    rest, added = list(short), []
    for axis, size in enumerate(long):
        if rest[:1] == [size]:
            rest.pop(0)
        elif size == 1:
            added.append(axis)
        else:
            return None
    return None if rest else tuple(added)
