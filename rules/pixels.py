"""Blocks of pixels trade places with channels."""

from itertools import product as combinations
from math import ceil, prod

from eqsat_opt.egraph.build import concat, crop, linear, move_axis, reshape, scatter, take, transpose, view
from eqsat_opt.egraph.dialect import node
from eqsat_opt.egraph.rule import Op, Viewed, rule
from eqsat_opt.egraph.terms import Term
from eqsat_opt.egraph.views import View, static
from eqsat_opt.rules._weights import has_unit, is_dense, kernel
from eqsat_opt.rules.channels import LANES
from eqsat_opt.shapes import algebra
from eqsat_opt.shapes.dims import divide, product

_SIDES = (2, 4, 8)
_MOST_WORK = 0.7
"""The share of its multiplications that a Conv may keep. Spreading the blocks takes a pass."""


def _work(op: Term, block: tuple[int, ...]) -> float:
    """Multiplications for each pixel and input channel, counting the idle lanes of vector registers."""
    window = prod(k + side - 1 for k, side in zip(kernel(op), block, strict=True))
    return window * ceil(static(op.args[1].shape)[0] * prod(block) / LANES) / prod(block)


def _by_blocks(op: Term, block: tuple[int, ...]) -> Term:
    x, weight, bias = op.args
    shifted = []
    for offsets in combinations(*map(range, block)):
        moved = weight
        for axis, (k, side, offset) in enumerate(zip(kernel(op), block, offsets, strict=True), 2):
            moved = scatter(moved, axis, range(offset, offset + k), k + side - 1)
        shifted.append(moved)
    weights, outputs = concat(shifted, 0), static(weight.shape)[0]
    sides = list(zip(op.shape[2:], block, strict=True))
    # More padding completes the last block, whatever the size.
    more = (0, 0, *(side - 1 if divide(size, side) is None else 0 for size, side in sides))
    deep = op.on(
        x,
        weights,
        take(bias, 0, [*range(outputs)] * prod(block)),
        shape=(op.shape[0], weights.shape[0], *(algebra.ceil_divide(size, side) for size, side in sides)),
        strides=block,
        pads=tuple(pad + extra for pad, extra in zip(op["pads"], more, strict=True)),
    )
    spread = View.depth_to_space(deep.shape, block)
    assert spread
    # As a view it would draw in Transposes, which users come to be rid of.
    is_square = block[0] == block[1]
    whole = node("DepthToSpace", deep, shape=spread.target, blocksize=block[0]) if is_square else view(deep, spread)
    return crop(whole, (0, 0), op.shape, like=x)


@rule(Op("Conv"), measured=True, final=True, budget=2)
def several_pixels_at_once(op: Term) -> tuple[Term, ...] | None:
    """Conv(x, w) = DepthToSpace(Conv(x, shifted copies of w) with a stride), where it has few output channels"""
    if op.rank != 4 or not (is_dense(op) and has_unit(op, "strides", "dilations")):
        return None
    if algebra.may_be_empty(op.shape[2:]):
        return None
    # A block is hardly wider than the kernel, since its zero taps spread what is not finite.
    blocks = {tuple(side if 1 < k >= side - 1 else 1 for k in kernel(op)) for side in _SIDES}
    best = sorted(blocks, key=lambda block: (_work(op, block), block))[:2]
    worthwhile = [block for block in best if _work(op, block) <= _MOST_WORK * _work(op, (1, 1))]
    return tuple(_by_blocks(op, block) for block in worthwhile) or None


@rule(Op("ConvTranspose"), budget=1)
def transposed_patches_are_linear(op: Term) -> Term | None:
    """ConvTranspose(x, w) = View(View(x) @ View(w)), where the kernel is as large as the stride"""
    block, (batch, _, *space), n = kernel(op), op.x.shape, op.rank - 2
    tiles = op.shape[2:] == tuple(size * side for size, side in zip(space, block, strict=True))
    if not (tiles and block == op["strides"] and is_dense(op) and has_unit(op, "dilations")) or any(op["pads"]):
        return None
    inputs, outputs = static(op.args[1].shape[:2])
    weight = reshape(transpose(op.args[1], (0, *range(2, op.rank), 1)), (inputs, prod(block) * outputs))
    bias = take(op.args[2], 0, [*range(outputs)] * prod(block))
    # In this layout, the ops that follow can work on the pixels in the order that they come in.
    pixels = reshape(linear(move_axis(op.x, 1, -1), weight, bias), (batch, *space, prod(block), outputs))
    order = (0, 2 * n + 1, *(axis for i in range(1, n + 1) for axis in (i, n + i)))
    return view(pixels, View.of(pixels.shape, (batch, *space, *block, outputs), order, op.shape))


@rule(Viewed("MatMul"), exact=True, respells=True, budget=1)
def columns_are_pixels(op: Term, position: int, how: View) -> Term | None:
    """A @ B = Transpose(Transpose(B) @ Transpose(A)), where B is an image with channels last, in any order of pixels"""
    left, image = op.args
    if position != 1 or not how.moves_data or how.target[-1:] != image.shape[-2:-1] or product(left.shape[:-2]) != 1:
        return None
    weight = transpose(reshape(left, left.shape[-2:]), (1, 0))
    return reshape(move_axis(linear(move_axis(image, -2, -1), weight), -1, -2), op.shape)
