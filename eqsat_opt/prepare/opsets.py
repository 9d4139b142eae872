"""Spells a node at an older opset. Most of that follows from ONNX's schemas; changes of meaning are listed here."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from eqsat_opt.ops import BROADCASTING, CONTROL_FLOW, REDUCTIONS, SOFTMAXES
from eqsat_opt.prepare.draft import END, Draft, Identity, Results, Value, require
from eqsat_opt.shapes.algebra import may_be_empty
from eqsat_opt.shapes.dims import divide, product
from eqsat_opt.shapes.facts import required

_CHANGES: dict[str, dict[int, Identity]] = defaultdict(dict)
"""By kind and by the opset that changed it: what writes a node of that opset in the one before."""
_OLD_NAMES = {"K": "k", "constant_value": "value"}
"""Operands that had another name when they were attributes."""
_FOR_NEWER_TYPES = ("saturate", "round_mode")
"""Attributes that do nothing on the types of the opsets before them."""


def schema_at(kind: str, opset: int) -> onnx.defs.OpSchema | None:
    schema = onnx.defs.get_schema(kind, opset) if onnx.defs.has(kind, opset) else None
    return None if schema is None or schema.deprecated else schema


def changes_between(kind: str, older: int, newer: int) -> list[int]:
    return [opset for opset in _CHANGES.get(kind, ()) if older < opset <= newer]


def respelling(g: Draft, opset: int) -> Identity | None:
    """What takes the node a step towards an older opset. None if it is the same there."""
    changes, old = changes_between(g.kind, opset, g.opset), schema_at(g.kind, opset)
    if g.opset <= opset or not onnx.defs.has(g.kind, g.opset):
        return None
    since = onnx.defs.get_schema(g.kind, g.opset).since_version
    if since in changes:
        return _CHANGES[g.kind][since]
    require(old or changes, f"is not in opset {opset}")
    if since <= opset or (g.kind in CONTROL_FLOW and not changes):
        return None
    return partial(_by_schemas, max(changes, default=opset))


def _by_schemas(opset: int, g: Draft, *operands: Value | None) -> Results:
    """Newer operands were attributes, and newer attributes must have their defaults."""
    new, old = onnx.defs.get_schema(g.kind, g.opset), required(schema_at(g.kind, opset))
    require_types(g, opset)
    if opset < 7 and g.kind in (*BROADCASTING, "Gemm"):
        require(g.kind != "Gemm" and _same_shapes(g), "broadcasts, which came in opset 7")
    changes: dict[str, Any] = {}
    for name in g.node.attributes.keys() - old.attributes.keys():
        value, default = g.attribute(name), new.attributes[name].default_value
        idle = set(value) == {1} if name == "dilations" else default.type and value == _plain(default)
        require(idle or name in _FOR_NEWER_TYPES, f"has {name}={value}, which its older versions lack")
        changes[name] = None
    for formal, operand in zip(new.inputs[old.max_input :], operands[old.max_input :], strict=False):
        name = _OLD_NAMES.get(formal.name, formal.name)
        if operand is not None and g.known(operand).shape != (0,):
            require(name in old.attributes, f"has the operand {formal.name}, which its older versions lack")
            require(g.is_constant(operand), f"computes its {formal.name}, which older versions need as a constant")
            changes[name] = _as_attribute(g.array(operand), str(old.attributes[name].type))
    for name in ("axis", "axes") if opset < 11 <= g.opset else ():
        if np.min(axes := changes.get(name, g.attribute(name)) or 0) < 0:
            rank = g.rank(g.node.outputs[0] if g.kind in ("Unsqueeze", "OneHot") else required(operands[0]))
            changes[name] = np.mod(axes, rank).tolist()
    require(len(g.node.outputs) <= old.max_output, "has more outputs than its older versions")
    return g.again(*operands[: old.max_input], opset=opset, **changes)


def require_types(g: Draft, opset: int) -> None:
    """The op takes the node's types at this opset."""
    schema, bound = schema_at(g.kind, opset), dict[str, str]()
    for formals, values in ((schema.inputs, g.node.inputs), (schema.outputs, g.node.outputs)) if schema else ():
        repeats = bool(formals) and formals[-1].option == formals[-1].option.Variadic
        for formal, value in zip([*formals, *list(formals[-1:]) * len(values) * repeats], values, strict=False):
            if value is not None and value.name and (type_ := g.known(value).type) is not None:
                name = _type_name(type_)
                agrees = not formal.is_homogeneous or bound.setdefault(formal.type_str, name) == name
                require(agrees and name in formal.types, f"has a {name} as {formal.name}, which opset {opset} refuses")


def _type_name(type_: ir.TypeProtocol) -> str:
    if isinstance(type_, ir.SequenceType | ir.OptionalType):
        return f"{'seq' if isinstance(type_, ir.SequenceType) else 'optional'}({_type_name(type_.elem_type)})"
    return f"tensor({required(type_.dtype).name.lower()})"


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _as_attribute(array: np.ndarray[Any, Any], kind: str) -> Any:
    values = array.astype(np.int64 if "INT" in kind else np.float32)
    require(np.array_equal(values, array, equal_nan=True), "has a constant that no attribute holds exactly")
    return values.ravel().tolist() if kind.endswith("S") else values.item()


def _before(opset: int, *kinds: str) -> Callable[[Identity], Identity]:
    def register(identity: Identity) -> Identity:
        for kind in kinds:
            _CHANGES[kind][opset] = identity
        return identity

    return register


def _only_if(opset: int, kinds: list[str], holds: Callable[[Draft], bool], reason: str) -> None:
    """The older version does the same, but in fewer cases than its schema shows."""

    @_before(opset, *kinds)
    def identity(g: Draft, *operands: Value | None) -> Results:
        require(holds(g), reason)
        return _by_schemas(opset - 1, g, *operands)


def _same_shapes(g: Draft) -> bool:
    return len({g.shape(x) for x in g.node.inputs if x}) == 1


def _is_integer_or_fmod(g: Draft) -> bool:
    return bool(g.attribute("fmod")) or not g.is_float(g.node.outputs[0])


_only_if(8, ["Max", "Mean", "Min", "Sum"], _same_shapes, "broadcasts, which came in opset 8")
_only_if(9, ["Scan"], lambda g: False, "had a batch axis before opset 9")
_only_if(11, ["OneHot"], lambda g: False, "takes negative indices only from opset 11")
_only_if(
    18,
    ["ScatterElements", "ScatterND"],
    lambda g: g.attribute("reduction") not in ("max", "min"),
    "has a reduction that came in opset 18",
)
_only_if(19, ["Pad"], lambda g: g.attribute("mode") != "wrap", "wraps, which came in opset 19")
_only_if(
    19,
    ["Resize"],
    lambda g: g.attribute("coordinate_transformation_mode") != "half_pixel_symmetric",
    "has a coordinate mode that came in opset 19",
)
_only_if(21, ["GroupNormalization"], lambda g: False, "had other parameters before opset 21")
_only_if(28, ["Mod"], _is_integer_or_fmod, "takes floats with fmod=0 only from opset 28")
_only_if(
    29, ["Gemm"], lambda g: {g.rank(x) for x in g.node.inputs[:2] if x} == {2}, "took only matrices before opset 29"
)
_only_if(29, ["HammingWindow"], lambda g: False, "had other coefficients before opset 29")


@_before(12, "Constant")
def _constant(g: Draft) -> Results:
    return Value(name=g.claim("constant"), const_value=required(g.known(g.node.outputs[0]).tensor))


@_before(13, *SOFTMAXES)
def _softmax(g: Draft, x: Value) -> Results:
    """It worked on all axes from `axis` on."""
    if (axis := g.attribute("axis")) == -1 or set(g.shape(x)[g.axis(x) + 1 :]) <= {1}:
        return g.again(x, axis=axis, opset=12)
    perm = list(range(g.rank(x)))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return g.transpose(g.again(g.transpose(x, perm), axis=-1, opset=12)[0], perm)


@_before(14, "Reshape")
def _reshape(g: Draft, x: Value, sizes: Value) -> Results:
    """A size of 0 always stood for the operand's size on that axis."""
    source, target = g.known(x).shape, g.known(sizes).contents
    if not g.attribute("allowzero") or (source is not None and not may_be_empty(source)):
        return g.again(x, sizes, allowzero=None, opset=13)
    if target is not None:
        doubtful = [size for axis, size in enumerate(target) if (source or ())[axis : axis + 1] != (size,)]
        if -1 in doubtful or not may_be_empty(doubtful):  # ONNX allows no 0 beside a -1.
            return g.again(x, sizes, allowzero=None, opset=13)
        if 0 not in list(target) and sum(not isinstance(size, int) for size in target) == 1:
            return g.again(x, [size if isinstance(size, int) else -1 for size in target], allowzero=None, opset=13)
    # An empty operand becomes one whose sizes are all 0, which are right to copy.
    rest = g.fixed_size(sizes, 0) - 1
    flat = g.Reshape(x, [-1] + [1] * rest)
    any_elements = g.cast(g.cast(g.Gather(g.Shape(flat), [0]), ir.DataType.BOOL), ir.DataType.INT64)
    repeat = g.Tile if g.is_constant(any_elements) else g.Expand  # ONNX Runtime drops an Expand to a constant 0.
    return g.Reshape(repeat(flat, g.vector(1, *[any_elements] * rest)), sizes)


@_before(15, "Shape")
def _shape(g: Draft, x: Value) -> Results:
    (sizes,), start, end = g.again(x, start=None, end=None, opset=14), g.attribute("start"), g.attribute("end", END)
    return sizes if (start, end) == (0, END) else g.slice(sizes, 0, start, end)


@_before(13, "ReduceSum")
@_before(18, *(kind for kind in REDUCTIONS if kind != "ReduceSum"))
def _reduction(g: Draft, x: Value, axes: Value | None = None) -> Results:
    before = 12 if g.kind == "ReduceSum" else 17
    require(axes is None or g.is_constant(axes) or g.shape(axes) == (0,), "computes its axes")
    listed = g.ints(axes, "") if axes and g.shape(axes) != (0,) else None
    if listed or not g.attribute("noop_with_empty_axes"):
        return g.again(x, axes=listed, noop_with_empty_axes=None, opset=before)
    return g.again(g.Unsqueeze(x, [0]), axes=[0], keepdims=0, noop_with_empty_axes=None, opset=before)


@_before(18, "Split")
def _split(g: Draft, x: Value, sizes: Value | None = None) -> Results:
    """Without sizes, the parts had to be equal."""
    count = len(g.node.outputs)
    if sizes is None and divide(g.shape(x)[g.axis(x)], count) is None:
        sizes = equal_parts(g, x, count)
    return g.again(x, sizes, num_outputs=None, opset=17)


def equal_parts(g: Draft, x: Value, count: int) -> Value:
    """The sizes of a Split's parts, of which the last may be smaller."""
    total = g.vector(g.size(x, g.axis(x)))
    part = g.Div(g.Add(total, count - 1), count)
    return g.vector(*[part] * (count - 1), g.Sub(total, g.Mul(part, count - 1)))


def for_all_axes(g: Draft, x: Value, entries: Value, axes: list[int], *idle: float) -> Value:
    """Completes blocks of one entry for each of the axes. `idle` has each block's entry for the other axes."""
    rank, axes = g.rank(x), [axis % g.rank(x) for axis in axes]
    places = [
        block * len(axes) + axes.index(axis) if axis in axes else len(idle) * len(axes) + block
        for block in range(len(idle))
        for axis in range(rank)
    ]
    if g.is_constant(entries):
        return g.constant(np.append(g.array(entries), np.array(idle, g.array(entries).dtype))[places])
    return g.Gather(g.Concat(entries, g.constant(idle, like=entries), axis=0), places)


@_before(18, "Pad")
def _pad(g: Draft, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None) -> Results:
    require(axes is None or g.is_constant(axes), "computes its axes")
    return g.again(x, for_all_axes(g, x, pads, g.ints(axes, ""), 0, 0) if axes else pads, fill, opset=17)


@_before(18, "Resize")
def _resize_all_axes(g: Draft, x: Value, *operands: Value | None) -> Results:
    require(not g.attribute("antialias"), "antialiases, which came in opset 18")
    require(g.attribute("keep_aspect_ratio_policy") == "stretch", "keeps its aspect ratio, which came in opset 18")
    roi, scales, sizes = (y if y and g.shape(y) != (0,) else None for y in (*operands, None, None)[:3])
    if axes := [axis % g.rank(x) for axis in g.attribute("axes", ())]:
        roi, scales = roi and for_all_axes(g, x, roi, axes, 0, 1), scales and for_all_axes(g, x, scales, axes, 1)
        sizes = sizes and g.vector(
            *(g.Gather(sizes, [axes.index(axis)]) if axis in axes else g.size(x, axis) for axis in range(g.rank(x)))
        )
    return g.again(x, roi, scales, sizes, axes=None, antialias=None, keep_aspect_ratio_policy=None, opset=17)


@_before(13, "Resize")
def _resize_all_operands(
    g: Draft, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Results:
    nothing = np.zeros(0, np.float32)
    return g.again(x, roi or nothing, scales or nothing, sizes, opset=12)


@_before(11, "Resize")
def _resize_asymmetric(g: Draft, x: Value, roi: Value, scales: Value, sizes: Value | None = None) -> Results:
    """It had one way to place pixels, and runtimes agree on it only where it enlarges."""
    mode, reason = g.attribute("mode"), "places its pixels in a way that came in opset 11"
    require(sizes is None and g.is_constant(scales) and (g.array(scales) >= 1).all(), reason)
    require(g.attribute("coordinate_transformation_mode") == "asymmetric", reason)
    require(mode == "linear" or (mode, g.attribute("nearest_mode")) == ("nearest", "floor"), reason)
    return g.several("Resize", [x, scales], {"mode": mode}, 1, opset=10)


@_before(10, "Resize")
def _upsample(g: Draft, x: Value, scales: Value) -> Results:
    require(g.is_constant(scales) and (g.array(scales) >= 1).all(), "may shrink, which came in opset 10")
    return g.several("Upsample", [x, scales], {"mode": g.attribute("mode")}, 1, opset=9)


@_before(11, "ScatterElements")
def _scatter(g: Draft, x: Value, indices: Value, updates: Value) -> Results:
    axis = g.axis(x)
    return g.several("Scatter", [x, from_the_front(g, indices, x, axis), updates], {"axis": axis}, 1, opset=10)


@_before(11, "Gather")
def _gather(g: Draft, x: Value, indices: Value) -> Results:
    return g.again(x, from_the_front(g, indices, x, g.axis(x)), axis=g.axis(x), opset=10)


def from_the_front(g: Draft, indices: Value, x: Value, axis: int) -> Value:
    """Indices into an axis of x, of which none is negative."""
    size = g.size(x, axis)
    if g.is_constant(indices) and ((entries := g.array(indices)) >= 0).all():
        return indices
    if g.is_constant(indices) and isinstance(size, int):
        return g.constant(entries % size)
    length = size if isinstance(size, int) else g.cast(g.Reshape(size, []), g.dtype(indices))
    return g.Add(indices, g.Mul(g.cast(g.Less(indices, 0), g.dtype(indices)), length))


@_before(11, "Slice")
def _slice_axes(g: Draft, x: Value, starts: Value, ends: Value, axes: Value | None = None, *steps: Value) -> Results:
    return g.again(x, starts, ends, axes and g.constant(g.array(axes) % g.rank(x)), *steps, opset=10)


@_before(10, "Slice")
def _slice_steps(g: Draft, *operands: Value | None) -> Results:
    steps = [*operands, None, None][4]
    require(steps is None or (g.is_constant(steps) and (g.array(steps) == 1).all()), "has steps")
    return _by_schemas(9, g, *operands[:4])


@_before(11, "Gemm")
def _gemm(g: Draft, a: Value, b: Value, bias: Value | None = None) -> Results:
    return g.again(a, b, bias or 0, opset=10)


@_before(13, "QuantizeLinear", "DequantizeLinear")
def _per_tensor(g: Draft, x: Value, *parameters: Value | None) -> Results:
    require(product(g.shape(required(parameters[0]))) == 1, "has a scale for each channel, which came in opset 13")
    return g.again(x, *(value and g.reshape(value) for value in parameters), axis=None, opset=12)


@_before(20, "GridSample")
def _grid_sample(g: Draft, x: Value, grid: Value) -> Results:
    require(g.rank(x) == 4, "samples a volume, which came in opset 20")
    return g.again(
        x, grid, mode={"linear": "bilinear", "cubic": "bicubic"}.get(g.attribute("mode"), "nearest"), opset=19
    )


@_before(16, "RoiAlign")
def _roi_align(g: Draft, *operands: Value) -> Results:
    require(g.attribute("coordinate_transformation_mode") != "half_pixel", "uses half_pixel, which came in opset 16")
    return g.again(*operands, coordinate_transformation_mode=None, opset=15)


@_before(20, "DFT")
def _dft(g: Draft, x: Value, length: Value | None = None, axis: Value | None = None) -> Results:
    require(axis is None or g.is_constant(axis), "computes its axis")
    return g.again(x, length, axis=(g.scalar(axis) if axis else -2) % g.rank(x), opset=19)
