"""What makes two signatures of the same ops alike."""

from collections.abc import Hashable, Iterable
from itertools import groupby, takewhile
from math import log2, prod
from typing import NamedTuple

from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.costs.work import nbytes, work
from eqsat_opt.ops import PRODUCTS

_BLOCKS = (4, 8, 16)
"""Vector widths. Kernels tend to have one path for sizes that fill them and another for the rest."""


class Sizes(NamedTuple):
    """Compared by their logarithms."""

    moved: float
    weights: float
    intensity: float
    growth: float
    channels_in: float
    channels_out: float
    row_in: float
    row_out: float
    window: float
    run: float


class Traits(NamedTuple):
    """Compared for equality."""

    ops: Hashable
    images: Hashable
    dtypes: Hashable
    ranks: Hashable
    constants: Hashable
    wiring: Hashable
    broadcast: Hashable
    grouping: Hashable
    mode: Hashable
    options: Hashable
    axes: Hashable
    geometry: Hashable
    values: Hashable
    narrow: Hashable
    by_4: Hashable
    by_8: Hashable
    by_16: Hashable
    out_blocks: Hashable


def describe(signature: Signature) -> tuple[Sizes, Traits]:
    tensors = signature.tensors
    step, (moved, flops) = max(((each, work(signature, each)) for each in signature.steps), key=lambda p: p[1][::-1])
    inputs = [tensors[index] for index in step.inputs if index is not None]
    result = step.outputs[0]
    data = max(inputs, key=lambda operand: (not operand.constant, prod(operand.shape)), default=result)
    attributes = dict(step.attributes)
    is_conv = "Conv" in step.op_type
    weight = max(inputs[1:], key=lambda operand: len(operand.shape)).shape if is_conv else ()

    sizes = Sizes(
        moved=moved,
        weights=sum(nbytes(operand) for operand in inputs if operand.constant) / 1024,
        intensity=flops / max(1, prod(result.shape)),
        growth=16 * prod(result.shape) / max(1, prod(data.shape)),
        channels_in=_dim(data, 1),
        channels_out=_dim(result, 1),
        row_in=_dim(data, -1),
        row_out=_dim(result, -1),
        window=prod(weight[2:]),
        run=_run(step, data, inputs),
    )

    given = [pair for each in signature.steps for pair in each.attributes]
    variables = [operand for operand in signature.operands if operand.values is None]
    groups = attributes.get("group", 1)
    grouped = groups != 1 and weight[1:2] != (1,)
    channels = {operand.shape[1] for operand in variables if len(operand.shape) == 4 and not operand.constant}
    if grouped and isinstance(groups, int):
        channels = {_dim(data, 1) // groups, _dim(result, 1) // groups}
    by_4, by_8, by_16 = (all(count % block == 0 for count in channels) for block in _BLOCKS)
    traits = Traits(
        ops=signature.op_types,
        images=min(2, len(signature.images)),
        dtypes=(data.dtype, tensors[-1].dtype),
        ranks=(len(data.shape), len(result.shape)),
        constants=tuple(operand.constant for operand in signature.operands[:2]),
        wiring=tuple(tuple(_source(signature, index) for index in each.inputs) for each in signature.steps[1:]),
        broadcast=_broadcast(signature, variables[1:] if is_conv else variables, is_conv),
        grouping=(groups != 1, grouped, groups != 1 and _dim(data, 1) == _dim(result, 1)),
        mode=tuple(value for name, value in given if name == "mode"),
        options=tuple((name, value) for name, value in given if isinstance(value, str) or name.startswith("trans")),
        axes=tuple(_axes(signature, each) for each in signature.steps if each is step or each.op_type == "Transpose"),
        geometry=tuple(
            (name, value) for name, value in given if name in ("strides", "dilations") and value not in ((1,), (1, 1))
        ),
        values=tuple(operand.values for operand in signature.operands if operand.values is not None),
        narrow=tuple(any(count < block for count in channels) for block in _BLOCKS),
        by_4=by_4,
        by_8=by_8,
        by_16=by_16,
        out_blocks=tuple(_dim(result, 1 if is_conv else -1) % block == 0 for block in _BLOCKS),
    )
    return Sizes(*(log2(1 + size) for size in sizes)), traits


def _dim(operand: Operand, axis: int) -> int:
    return operand.shape[axis] if len(operand.shape) > 1 else prod(operand.shape)


def _source(signature: Signature, index: int | None) -> str:
    if index is None or index >= len(signature.operands):
        return "step"
    return "constant" if signature.operands[index].constant else "operand"


def _broadcast(signature: Signature, operands: list[Operand], is_conv: bool) -> frozenset[Hashable]:
    """How the operands are stretched to the result."""
    result = signature.tensors[-1].shape
    if is_conv:  # Filters and biases aren't.
        later = {index for step in signature.steps if "Conv" not in step.op_type for index in step.inputs}
        operands = [operand for index, operand in enumerate(signature.operands) if index in later]
    patterns: set[Hashable] = set()
    for operand in operands:
        shape = (1,) * (len(result) - len(operand.shape)) + operand.shape
        stretched = [dim == 1 for dim, full in zip(shape, result, strict=False) if full != 1]
        patterns.add((operand.constant, _pattern(stretched)))
    return frozenset(patterns)


def _axes(signature: Signature, step: Step) -> Hashable:
    """Where in memory a step works: on the innermost axis, say. Axes of size 1 make no difference."""
    if step.op_type in PRODUCTS or not step.reads:
        return ()
    before, after = signature.tensors[step.reads[0]].shape, step.outputs[0].shape
    attributes = dict(step.attributes)
    if isinstance(perm := attributes.get("perm"), tuple):
        return _merged_order([int(axis) for axis in perm if before[int(axis)] != 1])
    if before == after or len(before) != len(after):
        axis = attributes.get("axis", -1)
        return isinstance(axis, int) and prod(before[axis:][1:]) == 1
    return _pattern(old != new for old, new in zip(before, after, strict=True) if max(old, new) > 1)


def _pattern(flags: Iterable[bool]) -> tuple[bool, ...]:
    return tuple(flag for flag, _ in groupby(flags))


def _merged_order(moving: list[int]) -> tuple[int, ...]:
    """A perm in which axes that stay together are one."""
    places = [sorted(moving).index(axis) for axis in moving]
    heads = [place for i, place in enumerate(places) if i == 0 or place != places[i - 1] + 1]
    return tuple(sorted(heads).index(head) for head in heads)


def _run(step: Step, data: Operand, inputs: list[Operand]) -> int:
    """How many neighbouring elements are treated alike: the length of a kernel's inner loop."""
    perm = dict(step.attributes).get("perm")
    if isinstance(perm, tuple):
        kept = takewhile(lambda axis: perm[axis] == axis, reversed(range(len(perm))))
        return prod(data.shape[axis] for axis in kept)
    shapes = [operand.shape for operand in (*inputs, *step.outputs) if operand.values is None]
    columns = zip(*(reversed(shape) for shape in shapes if prod(shape) > 1), strict=False)
    return prod(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
