"""One ONNX node as a term, with what differs between opsets taken out. None leaves the node opaque."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from eqsat_opt.egraph import build
from eqsat_opt.egraph.relayout import MAX_INDICES
from eqsat_opt.egraph.terms import ABSENT, Array, Term
from eqsat_opt.egraph.views import View, argsort, is_static, static
from eqsat_opt.ops import BROADCASTING, OWN_ROWS, ROWS, SKIP_NORMS, SOFTMAXES, kind_of, row_at
from eqsat_opt.shapes.dims import Dim, divide, product

_SEVERAL_OUTPUTS = ("Split", "TopK", "DynamicQuantizeLinear", *SKIP_NORMS)


@dataclass
class Node:
    kind: str
    args: list[Term]
    attrs: dict[str, Any]
    outputs: Sequence[Term]
    """For the types."""
    opset: int
    places: Sequence[int]
    """Where the outputs stand among the op's, some of which may be omitted."""

    @property
    def x(self) -> Term:
        return self.args[0]

    @property
    def y(self) -> Term:
        return self.outputs[0]

    def operand(self, position: int) -> Term:
        return self.args[position] if position < len(self.args) else ABSENT

    def term(self, *args: Term, kind: str | None = None, **attrs: Any) -> Term:
        return Term(kind or self.kind, args or tuple(self.args), self.y.dtype, self.y.shape, self.attrs | attrs)


Decoded = Term | Sequence[Term] | None
_DECODERS: dict[str, Callable[[Node], Decoded]] = {}


def _decodes(*kinds: str) -> Callable[[Callable[[Node], Decoded]], Callable[[Node], Decoded]]:
    def register(decoder: Callable[[Node], Decoded]) -> Callable[[Node], Decoded]:
        _DECODERS.update(dict.fromkeys(kinds, decoder))
        return decoder

    return register


def plain_attributes(node: ir.Node) -> dict[str, Any] | None:
    """The attributes as numbers, strings and tuples of them, if they are that simple."""
    kinds = ir.AttributeType
    simple = (kinds.INT, kinds.INTS, kinds.FLOAT, kinds.FLOATS, kinds.STRING, kinds.STRINGS)
    if any(attr.is_ref() or attr.type not in simple for attr in node.attributes.values()):
        return None
    return {
        name: tuple(attr.value) if isinstance(attr.value, list | tuple) else attr.value
        for name, attr in node.attributes.items()
    }


def decode(node: ir.Node, args: Sequence[Term], outputs: Sequence[Term], opset: int) -> Sequence[Term]:
    """A term for each output, or none."""
    kind, attrs = kind_of(node), plain_attributes(node)
    decoder = _DECODERS.get(kind, _described if kind in ROWS and kind not in OWN_ROWS else None)
    places = [place for place, value in enumerate(node.outputs) if value.name]
    if decoder is None or attrs is None or (places != [0] and kind not in _SEVERAL_OUTPUTS):
        return ()
    # Empty tensors have no layout to speak of.
    if any(term.dtype == ir.DataType.UNDEFINED or 0 in term.shape for term in (args[0], *outputs)):
        return ()
    if any(arg and (arg.dtype == ir.DataType.UNDEFINED or (0 in arg.shape and arg.rank > 1)) for arg in args):
        return ()
    attrs.pop("consumed_inputs", None)
    operands = Node(kind, list(args), attrs, outputs, opset, places)
    terms = decoder(operands) if _lift(operands) else None
    return () if terms is None else [terms] if isinstance(terms, Term) else terms


def _lift(node: Node) -> bool:
    """Makes attributes of the operands that name axes, and counts axes from the front."""
    row = row_at(node.kind, node.opset)
    for name, (position, since) in row.inputs.items() if row else ():
        if node.opset >= since and (operand := node.operand(position)):
            if not operand.is_constant:
                return False
            if entries := tuple(operand.array().ravel().tolist()):
                node.attrs[name] = entries[0] if name == "axis" else entries
            node.args[position] = ABSENT
    while not node.args[-1]:
        node.args.pop()
    if row and row.default_axis is not None:
        node.attrs.setdefault("axis", 1 if node.kind in SOFTMAXES and node.opset < 13 else row.default_axis)
    if row and (rank := node.operand(row.aligned[0]).rank):
        if "axis" in node.attrs:
            node.attrs["axis"] %= rank
        if "axes" in node.attrs:
            node.attrs["axes"] = tuple(axis % rank for axis in node.attrs["axes"])
    return True


def _described(node: Node) -> Decoded:
    row = ROWS[node.kind]
    rank = node.args[row.aligned[0]].rank
    if any(0 in arg.shape for arg in node.args) or rank < row.trailing or (rank == 0 and "axis" in node.attrs):
        return None
    if any(product(node.operand(position).shape) != 1 for position in row.scalars):
        return None
    if row.matrix is not None and node.operand(row.matrix).rank != 2:
        return None
    if row.reduces and "axis" not in node.attrs:
        return _reduction(node)
    return node.term() if node.y.rank == rank or len(row.aligned) > 1 else None


@_decodes("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _trailing_norm(node: Node) -> Decoded:
    count = node.x.rank - node.attrs.pop("axis", node.x.rank - 1)
    return node.term(trailing=count) if all(parameter.rank <= count for parameter in node.args[1:]) else None


@_decodes("Concat")
def _concat(node: Node) -> Decoded:
    """All parts of a Split, in order, are its operand, whatever their number and sizes."""
    first = node.x
    if first.kind == "Split" and first["axis"] == node.attrs["axis"] and len(first["parts"]) == len(node.args):
        parts = [("Split", first.args, first.attrs | {"output": index}) for index in range(len(node.args))]
        if [(arg.kind, arg.args, arg.attrs) for arg in node.args] == parts:
            return first.x
    return _described(node)


@_decodes(*BROADCASTING)
def _broadcasting(node: Node) -> Decoded:
    if any(0 in arg.shape for arg in node.args):
        return None
    if node.kind == "PRelu" and node.x.shape != node.y.shape:  # ONNX Runtime accepts this, but ONNX doesn't.
        return None
    if node.opset < 7:  # Broadcasting followed other rules then.
        return node.term() if all(arg.shape == node.y.shape for arg in node.args) and not node.attrs else None
    if node.kind in ("Add", "Sub", "Mul") and node.y.dtype.is_floating_point():
        x, c = node.args[::-1] if node.x.is_constant and node.kind != "Sub" else node.args
        if c.is_constant and not x.is_constant and x.shape == node.y.shape:
            if node.kind == "Mul":
                return build.affine(x, scale=c)
            return build.affine(x, shift=c if node.kind == "Add" else build.derived(np.negative, c, shape=c.shape))
    return node.term()


@_decodes("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
def _reshape(node: Node) -> Decoded:
    return build.reshape(node.x, node.y.shape) if product(node.x.shape) == product(node.y.shape) else None


@_decodes("Transpose")
def _transpose(node: Node) -> Decoded:
    return build.transpose(node.x, node.attrs.get("perm", range(node.x.rank)[::-1]))


@_decodes("DepthToSpace", "SpaceToDepth")
def _depth_and_space(node: Node) -> Decoded:
    deep, wide = (node.x, node.y) if node.kind == "DepthToSpace" else (node.y, node.x)
    view = View.depth_to_space(deep.shape, [node.attrs["blocksize"]] * 2, node.attrs.get("mode", "DCR"))
    if view is None or view.target != wide.shape:
        return None
    return build.view(node.x, view if node.kind == "DepthToSpace" else view.inverse())


def _keeping_axes(node: Node, axes: Sequence[int], /, **attrs: Any) -> Term:
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(node.x.shape))
    return build.reshape(node.term(**attrs).on(shape=kept), node.y.shape)


def _reduction(node: Node) -> Decoded:
    if node.kind == "MeanVarianceNormalization":
        return node.term(axes=node.attrs.get("axes", (0, 2, 3)))
    noop = node.attrs.pop("noop_with_empty_axes", 0)
    axes = tuple(sorted(set(node.attrs.get("axes") or (() if noop else range(node.x.rank)))))
    return _keeping_axes(node, axes, axes=axes, keepdims=1) if axes else None


@_decodes("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Decoded:
    return _keeping_axes(node, [node.attrs["axis"]], keepdims=1) if node.x.rank else None


@_decodes("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Decoded:
    kind = "ReduceMean" if node.kind == "GlobalAveragePool" else "ReduceMax"
    return node.term(kind=kind, axes=tuple(range(2, node.x.rank)), keepdims=1) if node.x.rank > 2 else None


@_decodes(*SOFTMAXES)
def _softmax(node: Node) -> Decoded:
    if node.opset >= 13 or not node.x.rank:
        return _described(node)
    axis, shape = node.attrs["axis"], node.x.shape  # Before opset 13, all axes from `axis` on count as one.
    if node.kind != "Hardmax" and sum(size != 1 for size in shape[axis:]) > 1:  # Hardmax breaks ties by order.
        return node.term(axes=tuple(range(node.attrs.pop("axis"), len(shape))))
    flat = build.reshape(node.x, (*shape[:axis], product(shape[axis:])))
    return build.reshape(node.term(flat).on(shape=flat.shape), shape)


@_decodes("QuantizeLinear", "DequantizeLinear")
def _quantization(node: Node) -> Decoded:
    if product(node.args[1].shape) == 1 and not node.attrs.get("block_size"):
        del node.attrs["axis"]
    return node.term() if node.args[1].rank <= 1 or node.attrs.get("block_size") else None


@_decodes("Expand")
def _expand(node: Node) -> Decoded:
    return node.term(node.x)


def _complete(node: Node, name: str, axes: Sequence[int]) -> None:
    """Turns entries for some axes into entries for all."""
    if name in node.attrs:
        given, idle = node.attrs[name], ROWS[node.kind].per_axis[name]
        node.attrs[name] = tuple(
            given[block * len(axes) + axes.index(axis)] if axis in axes else idle[block]
            for block in range(len(idle))
            for axis in range(node.x.rank)
        )


@_decodes("Pad")
def _pad(node: Node) -> Decoded:
    if (axes := node.operand(3)) and axes.is_constant:
        _complete(node, "pads", [axis % node.x.rank for axis in axes.array().tolist()])
    elif axes or "pads" not in node.attrs:
        return None
    return node.term(*node.args[:3])


@_decodes("Tile")
def _tile(node: Node) -> Decoded:
    repeats = tuple(map(divide, node.y.shape, node.x.shape))
    return node.term(node.x, repeats=repeats) if node.opset >= 6 and None not in repeats else None


@_decodes("Resize", "Upsample")
def _resize(node: Node) -> Decoded:
    attrs = node.attrs
    if attrs.pop("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if node.kind == "Resize" and node.opset >= 11:
        attrs.setdefault("coordinate_transformation_mode", "half_pixel")
        attrs.setdefault("nearest_mode", "round_prefer_floor")
    if attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        attrs.pop("roi", None)
    if axes := attrs.pop("axes", None):
        _complete(node, "scales", axes)
        _complete(node, "roi", axes)
    if "scales" not in attrs:
        if not node.operand(3):
            return None
        # The result's shape says it all. Scales still mark the axes that change; 0 is a ratio that is not known.
        attrs["scales"] = tuple(_ratio(new, old) for new, old in zip(node.y.shape, node.x.shape, strict=True))
        attrs["sized"] = True
    # With this mode, an axis of scale 1 is left alone only when rounding down.
    if attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn" and (
        attrs.get("mode", "nearest") != "nearest" or "ceil" in attrs.get("nearest_mode", "")
    ):
        return None
    return node.term(node.x)


def _ratio(new: Dim, old: Dim) -> float:
    return 1.0 if new == old else new / old if isinstance(new, int) and isinstance(old, int) else 0.0


@_decodes("Slice")
def _slice(node: Node) -> Decoded:
    bounds = [node.attrs[name] for name in ("starts", "ends")] if node.opset < 10 else None
    if bounds is None and node.term().has_constant_parameters:
        bounds = [node.args[position].array().tolist() for position in (1, 2, 4) if node.operand(position)]
    count = len(bounds[0]) if bounds else node.args[1].shape[0]
    if not isinstance(count, int) or not count:
        return None
    axes = node.attrs.setdefault("axes", tuple(range(count)))
    if bounds and is_static([node.x.shape[axis] for axis in axes]):
        picks = {
            axis: _sliced(static([node.x.shape[axis]])[0], *rest) for axis, *rest in zip(axes, *bounds, strict=True)
        }
        changed = [axis for axis in axes if picks[axis] != range(static([node.x.shape[axis]])[0])]
        if not changed:
            return node.x
        if len(changed) == 1 and len(picks[changed[0]]) <= MAX_INDICES:
            return build.take(node.x, changed[0], picks[changed[0]])
    if node.opset < 10:
        return node.term(node.x, *(build.literal(node.attrs.pop(name)) for name in ("starts", "ends")))
    return node.term()


def _sliced(size: int, start: int, end: int, step: int = 1) -> range:
    # Unlike Python, ONNX clamps a start before the first entry to that entry, also when stepping backwards.
    return range(size)[max(start, -size) : end : step]


def _reordered_factors(indices: Array) -> list[tuple[int, int]] | None:
    """If the indices split their axis and reorder the factors: each factor's size, and its new place."""
    sizes, strides, rest = list[int](), list[int](), indices
    while len(rest) > 1:
        size = int(np.argmax(np.append(rest != rest[1] * np.arange(len(rest)), True)))
        if size < 2 or len(rest) % size:
            return None
        sizes, strides, rest = [size, *sizes], [-rest[1], *strides], rest[::size]
    old_order = argsort(strides)
    grid = np.arange(len(indices)).reshape([sizes[place] for place in old_order]).transpose(argsort(old_order))
    return [(sizes[place], place) for place in old_order] if np.array_equal(grid.ravel(), indices) else None


@_decodes("Gather")
def _gather(node: Node) -> Decoded:
    (x, indices), axis = node.args, node.attrs["axis"]
    flat, size = build.reshape(indices, [product(indices.shape)]), x.shape[axis]
    if indices.is_constant and flat.shape == (size,) and (factors := _reordered_factors(flat.array() % size)):
        sizes, perm = zip(*factors, strict=True)
        order = [0, *(1 + place for place in argsort(perm)), len(perm) + 1]
        around = (product(x.shape[:axis]), *sizes, product(x.shape[axis + 1 :]))
        return build.reshape(build.view(x, View.of(x.shape, around, order, x.shape)), node.y.shape)
    if indices.is_constant and isinstance(size, int) and static(flat.shape)[0] <= MAX_INDICES:
        entries = flat.array()
        if np.all((-size <= entries) & (entries < size)) and not x.is_constant:
            taken = build.take(x, axis, (entries % size).tolist(), index_shape=indices.shape)
            return build.reshape(taken, node.y.shape)
    return build.reshape(
        node.term(x, flat, index_shape=indices.shape).on(shape=x.resized(axis, flat.shape[0])), node.y.shape
    )


@_decodes("Split", "TopK")
def _several_outputs(node: Node) -> Decoded:
    axis = node.attrs["axis"]
    parts = tuple((output.dtype, output.shape[axis]) for output in node.outputs)
    if node.kind == "Split":
        if len(parts) == 1:
            return node.x
        if is_static([size for _, size in parts]):
            node.args, node.attrs = [node.x], {"axis": axis}
    return [
        Term(node.kind, tuple(node.args), y.dtype, y.shape, node.attrs | {"parts": parts, "output": index})
        for index, y in enumerate(node.outputs)
    ]


@_decodes("DynamicQuantizeLinear", *SKIP_NORMS)
def _whole_outputs(node: Node) -> Decoded:
    """Each of the `parts` has the operand's shape or is a scalar. An omitted one has no type."""
    shapes = {y.shape for y in node.outputs}
    if node.kind in SKIP_NORMS and (shapes | {node.args[1].shape} != {node.x.shape} or {1, 2} & set(node.places)):
        return None
    outputs = dict(zip(node.places, node.outputs, strict=True))
    given = {place: (y.dtype, not place or node.kind in SKIP_NORMS) for place, y in outputs.items()}
    parts = tuple(given.get(place, (ir.DataType.UNDEFINED, False)) for place in range(max(given) + 1))
    return [
        Term(node.kind, tuple(node.args), y.dtype, y.shape, node.attrs | {"parts": parts, "output": place})
        for place, y in outputs.items()
    ]


def _product(a: Term, b: Term) -> Term:
    return build.linear(a, b) if b.rank == 2 else build.matmul(a, b)


@_decodes("MatMul")
def _matmul(node: Node) -> Decoded:
    a, b = node.args
    if a.rank < 2 or b.rank < 2:
        return None
    return _product(a, b).on(shape=node.y.shape)


@_decodes("com.microsoft.FusedMatMul")
def _fused_matmul(node: Node) -> Decoded:
    return None if any(node.attrs.get(name) for name in ("transA", "transBatchA", "transBatchB")) else _described(node)


@_decodes("com.microsoft.FastGelu")
def _fast_gelu(node: Node) -> Decoded:
    """Without its bias, it runs in any layout."""
    bias = node.operand(1)
    return node.term(build.affine(node.x, shift=bias) if bias.is_constant else build.add(node.x, bias))


@_decodes("com.microsoft.QLinearSoftmax")
def _quantized_softmax(node: Node) -> Decoded:
    return _described(node) if node.attrs.get("opset", 0) >= 13 else None


@_decodes("Gemm")
def _gemm(node: Node) -> Decoded:
    if node.opset < 7 or node.x.rank != 2 or node.args[1].rank != 2:
        return None
    a, b = (
        build.transpose(x, [1, 0]) if node.attrs.get(f"trans{n}") else x for x, n in zip(node.args, "AB", strict=False)
    )
    bias = node.operand(2)
    if node.attrs.get("alpha", 1) != 1 or node.attrs.get("beta", 1) != 1:
        return node.term(a, b, bias, transA=0, transB=0)
    if product(bias.shape) == (b.shape[1] if bias else 1) and bias.shape[-1:] in ((), b.shape[1:]):
        return build.linear(a, b, build.reshape(bias, b.shape[1:])).on(shape=node.y.shape)
    return build.add(build.linear(a, b), bias).on(shape=node.y.shape)


@_decodes("Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool")
def _window(node: Node) -> Decoded:
    attrs, n = node.attrs, node.x.rank - 2
    is_conv = node.kind.startswith("Conv")
    kernel = node.args[1].shape[2:] if is_conv else attrs["kernel_shape"]
    padding = attrs.pop("auto_pad", "NOTSET")
    if not is_static(kernel) or "output_shape" in attrs or (node.kind == "ConvTranspose" and "SAME" in padding):
        return None
    for name, idle in (("strides", (1,) * n), ("dilations", (1,) * n), ("pads", (0,) * 2 * n)):
        attrs.setdefault(name, idle)
    if "SAME" in padding:
        totals = []
        for size, k, stride, dilation in zip(
            node.x.shape[2:], kernel, attrs["strides"], attrs["dilations"], strict=True
        ):
            if dilation > 1 or (stride > 1 and not isinstance(size, int)):
                return None
            totals.append(static([k])[0] - ((size - 1) % stride + 1 if isinstance(size, int) else 1))
        if min(totals) < 0:
            return None
        short, long = [total // 2 for total in totals], [total - total // 2 for total in totals]
        attrs["pads"] = tuple(short + long if padding == "SAME_UPPER" else long + short)
    if not is_conv:
        return node.term() if padding == "NOTSET" or not attrs.get("ceil_mode") else None
    attrs.pop("kernel_shape", None)
    attrs.setdefault("group", 1)
    return node.term(node.x, node.args[1], node.operand(2)) if is_static(node.args[1].shape) else None


@_decodes("BatchNormalization")
def _batch_norm(node: Node) -> Decoded:
    inference = node.attrs.get("is_test", node.opset >= 7) and not node.attrs.get("training_mode")
    return node.term() if inference and node.attrs.get("spatial", 1) and node.x.rank > 1 else None


@_decodes("InstanceNormalization", "Einsum")
def _as_written(node: Node) -> Decoded:
    return node.term()
