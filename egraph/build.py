"""Builders for terms. On constant operands they return a constant, so weights are rewritten with the same words.

Besides ONNX's ops, the language has these kinds:

    Constant                  a handle
    View(x)                   a `View` of x
    Take(x)                   the entries `indices` of one `axis`: a Slice, a part of a Split, or a Gather
    Affine(x, scale, shift)   x * scale + shift, with constants that broadcast to x
    Linear(x, weight, bias)   x @ weight + bias, for a weight of rank 2
    Norm(x, scale, shift)     an Affine of x normalized over `axes`
    Idiom(x)                  several elementwise ops and reductions on one tensor, which a runtime may fuse
    Dims                      sizes computed from the shapes of the graph's inputs, or else from that of its operand
    Opaque                    a value of the model that rules can't see into
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.egraph.terms import ABSENT, Array, Constant, Term
from eqsat_opt.egraph.views import View, is_static, static
from eqsat_opt.shapes import algebra
from eqsat_opt.shapes.dims import Dim, Shape, product

_KEPT = 1 << 10


def initializer(value: ir.Value, tensor: ir.TensorProtocol) -> Term:
    return Term("Constant", (), tensor.dtype, tuple(tensor.shape.numpy()), {"value": Constant(value, tensor.numpy)})


def literal(values: Any, dtype: ir.DataType = ir.DataType.INT64) -> Term:
    array = np.asarray(values, dtype.numpy())
    handle = Constant((dtype, array.shape, array.tobytes()), lambda: array)
    return Term("Constant", (), dtype, array.shape, {"value": handle})


def derived(function: Callable[..., Array], *args: Term | Hashable, shape: Shape) -> Term:
    """The constant `function(*args)`, with the element type of the first argument."""
    dtype = next(arg.dtype for arg in args if isinstance(arg, Term))

    def compute() -> Array:
        with np.errstate(all="ignore"):  # Guards look at the result.
            result = function(*(arg.array() if isinstance(arg, Term) else arg for arg in args))
            return np.asarray(result).astype(dtype.numpy(), copy=False)

    if prod(static(shape)) <= _KEPT:  # Guards read these, and a chain of them would be computed anew at each link.
        compute = cache(compute)
    key = (function, *(arg["value"] if isinstance(arg, Term) else arg for arg in args))
    return Term("Constant", (), dtype, shape, {"value": Constant(key, compute)})


def view(x: Term, how: View) -> Term:
    if not x or how.is_identity:
        return x
    if not x.is_constant:
        return Term("View", (x,), x.dtype, how.target, {"view": how})
    if "view" in x.attrs and (both := x["view"].then(how)):
        return view(x.x, both)
    folded = derived(View.apply, how, x, shape=how.target)
    return Term("Constant", (x,), x.dtype, how.target, folded.attrs | {"view": how})


def reshape(x: Term, shape: Sequence[Dim]) -> Term:
    return view(x, View.reshape(x.shape, tuple(shape))) if x else x


def transpose(x: Term, perm: Sequence[int]) -> Term:
    return view(x, View.transpose(x.shape, perm))


def move_axis(x: Term, source: int, destination: int) -> Term:
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return transpose(x, perm)


def with_rank(x: Term, rank: int) -> Term:
    """x with the leading axes of size 1 that broadcasting gives it."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def trimmed(x: Term) -> Term:
    """x without its leading axes of size 1."""
    return reshape(x, x.shape[next((axis for axis, size in enumerate(x.shape) if size != 1), x.rank) :])


def take(x: Term, axis: int, indices: Sequence[int], **notes: Any) -> Term:
    """Rules read these notes:

    undo          indices that take x back out of the result
    index_shape   the shape of a Gather's indices
    """
    indices = tuple(indices)
    if not x or (len(indices) == x.shape[axis] and indices == tuple(range(len(indices)))):
        return x
    shape = x.resized(axis, len(indices))
    if x.is_constant:
        return derived(np.take, x, indices, axis, shape=shape)
    return Term("Take", (x,), x.dtype, shape, {"axis": axis % x.rank, "indices": indices, **notes})


def _scatter(x: Array, axis: int, indices: tuple[int, ...], size: int) -> Array:
    result = np.zeros((size, *np.delete(x.shape, axis)), x.dtype)
    np.add.at(result, list(indices), np.moveaxis(x, axis, 0))
    return np.moveaxis(result, 0, axis)


def scatter(x: Term, axis: int, indices: Sequence[int], size: int) -> Term:
    """The transpose of `take`, for a constant: entry i is added to entry indices[i] of `size` zeros."""
    if not x:
        return x
    if sorted(indices) == list(range(size)):
        return take(x, axis, np.argsort(indices).tolist())
    return derived(_scatter, x, axis % x.rank, tuple(indices), size, shape=x.resized(axis, size))


def _concatenate(axis: int, *parts: Array) -> Array:
    return np.concatenate(parts, axis)


def concat(parts: Sequence[Term], axis: int) -> Term:
    """Parts whose sizes along the axis are static."""
    first = parts[0]
    shape = first.resized(axis, sum(static([part.shape[axis] for part in parts])))
    if len(parts) == 1:
        return first
    if all(part.is_constant for part in parts):
        return derived(_concatenate, axis, *parts, shape=shape)
    return Term("Concat", tuple(parts), first.dtype, shape, {"axis": axis % first.rank})


def interleave(parts: Sequence[Term], axis: int) -> Term:
    """Takes an index of the axis from each part in turn. Unlike a view of a Concat, this needs no Transpose."""
    first = parts[0]
    if len(parts) == 1:
        return first
    # The batch and the axis stay apart, so that their sizes can be read back where they depend on data.
    inner = product(first.shape[axis + 1 :])
    parts = [reshape(part, (first.shape[0], product(first.shape[1:axis]), first.shape[axis], inner)) for part in parts]
    shape = parts[0].resized(-1, inner * len(parts))
    joined = Term("Concat", tuple(parts), first.dtype, shape, {"axis": len(shape) - 1})
    return reshape(joined, first.resized(axis, first.shape[axis] * len(parts)))


def crop(x: Term, starts: Sequence[int], shape: Shape, like: Term = ABSENT) -> Term:
    """The part of an image that has this shape, from `starts` on its spatial axes.

    Sizes that depend on data can be read from the shape of `like`.
    """
    axes = tuple(axis for axis in range(2, x.rank) if x.shape[axis] != shape[axis])
    if not axes:
        return x
    ends = tuple(algebra.add(starts[axis - 2], shape[axis]) for axis in axes)
    sizes = Term("Dims", (like,) if like else (), ir.DataType.INT64, (len(ends),), {"dims": ends})
    end = literal(ends) if is_static(ends) else sizes
    return Term("Slice", (x, literal([starts[axis - 2] for axis in axes]), end), x.dtype, shape, {"axes": axes})


def broadcast(x: Term, shape: Sequence[Dim]) -> Term:
    """A constant, repeated to fill a shape."""
    return x if not x or x.shape == tuple(shape) else derived(np.broadcast_to, x, tuple(shape), shape=tuple(shape))


def joint_shape(a: Shape, b: Shape) -> Shape:
    rank = max(len(a), len(b))
    a, b = ((1,) * (rank - len(shape)) + shape for shape in (a, b))
    return tuple(map(algebra.broadcast, a, b))


def _binary(kind: str, function: Callable[..., Array], a: Term, b: Term) -> Term:
    if not (a and b):
        return a or b
    shape = joint_shape(a.shape, b.shape)
    return (
        derived(function, a, b, shape=shape) if a.is_constant and b.is_constant else Term(kind, (a, b), a.dtype, shape)
    )


def add(a: Term, b: Term) -> Term:
    """An omitted operand counts as 0."""
    return _binary("Add", np.add, a, b)


def multiply(a: Term, b: Term) -> Term:
    """An omitted operand counts as 1."""
    return _binary("Mul", np.multiply, a, b)


def _einsum(equation: str, *operands: Array) -> Array:
    return np.asarray(np.einsum(equation, *(operand.astype(np.float64) for operand in operands), optimize=True))


def contract(equation: str, *operands: Term) -> Term:
    """An einsum of constants, summed in double precision. It is omitted if an operand is."""
    if not all(operands):
        return ABSENT
    inputs, output = equation.split("->")
    sizes = {
        letter: size
        for letters, operand in zip(inputs.split(","), operands, strict=True)
        for letter, size in zip(letters, operand.shape, strict=True)
    }
    return derived(_einsum, equation, *operands, shape=tuple(sizes[letter] for letter in output))


def matmul(a: Term, b: Term) -> Term:
    shape = (*joint_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return Term("MatMul", (a, b), a.dtype, shape)


def linear(x: Term, weight: Term, bias: Term = ABSENT) -> Term:
    return Term("Linear", (x, weight, bias), x.dtype, x.resized(-1, weight.shape[1]))


def affine(x: Term, scale: Term = ABSENT, shift: Term = ABSENT) -> Term:
    if x.is_constant:
        return add(multiply(x, scale), shift)
    return Term("Affine", (x, trimmed(scale), trimmed(shift)), x.dtype, x.shape) if scale or shift else x


def conv(x: Term, weight: Term, bias: Term = ABSENT, *, space: Shape | None = None, **attrs: Any) -> Term:
    """A Conv whose output has the spatial sizes `space`, by default those of x."""
    n = x.rank - 2
    defaults = {"strides": (1,) * n, "dilations": (1,) * n, "pads": (0,) * 2 * n, "group": 1}
    shape = (x.shape[0], weight.shape[0], *(x.shape[2:] if space is None else space))
    return Term("Conv", (x, weight, bias), x.dtype, shape, defaults | attrs)


def along(vector: Term, axis: int, rank: int) -> Term:
    """A vector, shaped to broadcast along one axis."""
    return reshape(vector, vector.shape + (1,) * (rank - 1 - axis % rank))


def vector_along(constant: Term, axis: int, like: Term) -> Term | None:
    """The constant as a vector with an entry for each index of one axis of `like`, if it varies along no other."""
    if not constant:
        return constant
    size, shape = like.shape[axis], with_rank(constant, like.rank).shape
    if not isinstance(size, int) or any(n != 1 for i, n in enumerate(shape) if i != axis % like.rank):
        return None
    return broadcast(reshape(constant, (shape[axis],)), (size,))
