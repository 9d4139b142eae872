"""A signature as a model that can be run, with valid data."""

import functools
from collections.abc import Collection
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from eqsat_opt.costs.schemas import schema
from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.costs.work import GATHERS
from eqsat_opt.ops import domain_and_name

_IR_VERSION = 10
_INDEXED = GATHERS | {"Scatter", "ScatterElements", "ScatterND"}
_FIRST_IS_VALID = frozenset({"cache_indirection", "g_idx", "past_sequence_length", "position_ids", "segment_ids"})
"""Inputs that index something whose size the probe doesn't know."""
_NEED_POSITIVE = frozenset({"Acosh", "Log", "Pow", "ReduceLogSum", "Sqrt"})


class Probe(NamedTuple):
    model: bytes
    feeds: dict[str, NDArray[Any]]
    sources: dict[str, int]
    """The graph input from which each operand comes, directly or through an anchor."""
    anchored: Collection[int]
    results: tuple[str, ...]
    """The graph outputs that are the signature's."""
    readers: dict[str, int]
    """The graph outputs of anchors that read a tensor of the signature."""


def build(
    signature: Signature, anchored: Collection[int] = (), read: Collection[int] = (), exposed: Collection[int] = ()
) -> Probe:
    """Anchors are cheap Convs that stand for neighbours in the runtime's own layout.

    An anchor computes each operand in `anchored`, and one consumes each tensor in `read`. The last step's outputs,
    unless they are read, and the tensors in `exposed` are the results.
    """
    tensors = signature.tensors
    graph = onnx.GraphProto(name="probe")
    feeds: dict[str, NDArray[Any]] = {}

    def supply(name: str, operand: Operand, data: NDArray[Any]) -> None:
        if operand.constant:
            graph.initializer.append(numpy_helper.from_array(data, name))
        else:
            dims = [f"size{dim}" if axis in operand.symbolic else dim for axis, dim in enumerate(operand.shape)]
            graph.input.append(helper.make_tensor_value_info(name, operand.dtype, dims))
            feeds[name] = data

    def anchor(source: str, result: str, like: Operand, **attributes: Any) -> None:
        weight = Operand(like.dtype, (like.shape[1], 1, 1, 1), constant=True)
        supply(f"{result}_weight", weight, _noise(weight, signed=False))
        graph.node.append(helper.make_node("Conv", [source, f"{result}_weight"], [result], result, **attributes))

    sources = {}
    for index, operand in enumerate(signature.operands):
        name, signed = f"t{index}", len(operand.shape) > 1 and _NEED_POSITIVE.isdisjoint(signature.op_types)
        if index in anchored:
            open_axes = tuple(axis for axis in operand.symbolic if axis != 1)
            seed = operand._replace(shape=(operand.shape[0], 1, *operand.shape[2:]), symbolic=open_axes)
            name = f"seed{index}"
            supply(name, seed, _noise(seed, signed))
            anchor(name, f"t{index}", operand)
        else:
            supply(name, operand, _data(signature, index, signed))
        if not operand.constant:
            sources[name] = index

    known = len(signature.operands)
    for number, step in enumerate(signature.steps):
        graph.node.append(_node(step, signature.opset, f"step{number}", known))
        known += len(step.outputs)

    readers = {f"reader{index}": index for index in read}
    for name, index in readers.items():
        _, channels, *size = tensors[index].shape
        anchor(f"t{index}", name, tensors[index], group=channels, strides=size)
    last = range(known - len(signature.steps[-1].outputs), known)
    results = {f"t{index}": index for index in sorted({*last, *exposed}) if index not in read}
    for name, index in (results | readers).items():
        graph.output.append(helper.make_tensor_value_info(name, tensors[index].dtype, None))

    model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=_opsets(signature))
    return Probe(model.SerializeToString(), feeds, sources, anchored, tuple(results), readers)


def _opsets(signature: Signature) -> list[onnx.OperatorSetIdProto]:
    versions = {"": signature.opset}
    for kind in signature.op_types:
        if domain := domain_and_name(kind)[0]:
            versions[domain] = max(versions.get(domain, 1), schema(kind, signature.opset).version)
    return [helper.make_opsetid(*pair) for pair in versions.items()]


def _node(step: Step, opset: int, name: str, first_output: int) -> onnx.NodeProto:
    domain, op_type = domain_and_name(step.op_type)
    inputs = ["" if index is None else f"t{index}" for index in step.inputs]
    outputs = [f"t{first_output + i}" for i in range(len(step.outputs))]
    if op_type.startswith("Skip") and len(outputs) == 2:  # Models take the sum, and omit the statistics before it.
        outputs[1:1] = "", ""
    node = helper.make_node(op_type, inputs, outputs, name, domain=domain)
    for attribute, value in step.attributes:
        # An empty list, or whole numbers for floats, do not show their type.
        kind = schema(step.op_type, opset).attribute_types.get(attribute)
        given = float(value) if isinstance(value, int) and kind == onnx.AttributeProto.FLOAT else value
        node.attribute.append(helper.make_attribute(attribute, given, attr_type=kind))
    return node


def _data(signature: Signature, index: int, signed: bool) -> NDArray[Any]:
    operand = signature.operands[index]
    dtype = helper.tensor_dtype_to_np_dtype(operand.dtype)
    if operand.values is not None:
        return np.array(operand.values, dtype).reshape(operand.shape)
    for step in signature.steps:
        # Runtimes fuse a quantized unit only if its channels share a zero point and its bias has the product's scale.
        role = _role(step, index, signature.opset)
        if role.endswith("zero_point") or role in _FIRST_IS_VALID:
            return np.zeros(operand.shape, dtype)
        if role in ("seqlens_k", "total_sequence_length"):  # The cache of keys is full.
            length = step.outputs[1].shape[2] if len(step.outputs) > 1 else step.outputs[0].shape[1]
            return np.full(operand.shape, length - (role == "seqlens_k"), dtype)
        if role == "x_scale" and step.op_type == "DequantizeLinear":
            is_bias = signature.tensors[step.reads[0]].dtype == onnx.TensorProto.INT32
            return np.full(operand.shape, _activation_scale(signature) if is_bias else 1, dtype)
        if step.op_type in _INDEXED and step.inputs[1] == index:
            shape, attributes = signature.tensors[step.inputs[0] or 0].shape, dict(step.attributes)
            axis = attributes.get("axis", attributes.get("gather_axis", 0))
            assert isinstance(axis, int)
            bounds = shape[: operand.shape[-1]] if step.op_type.endswith("ND") else shape[axis]
            return np.asarray(np.random.default_rng(0).integers(0, bounds, operand.shape), dtype)
    return _noise(operand, signed)


def _role(step: Step, index: int, opset: int) -> str:
    """The schema's name for a tensor among a step's inputs."""
    inputs = zip(step.inputs, schema(step.op_type, opset).inputs, strict=False)
    return next((name for given, name in inputs if given == index), "")


def _activation_scale(signature: Signature) -> float:
    tensors = signature.tensors
    scales = (
        tensors[step.inputs[1] or 0].values
        for step in signature.steps
        if step.op_type == "DequantizeLinear" and not tensors[step.reads[0]].constant
    )
    return (next(scales, None) or (1,))[0]


def _noise(operand: Operand, signed: bool) -> NDArray[Any]:
    """Values far from zero, so that nothing divides by it or turns denormal."""
    count = prod(operand.shape)
    pool = _pool(operand.dtype, signed)
    return np.tile(pool[:count], count // pool.size + 1)[:count].reshape(operand.shape)


@functools.cache
def _pool(element_type: int, signed: bool) -> NDArray[Any]:
    dtype, random, size = helper.tensor_dtype_to_np_dtype(element_type), np.random.default_rng(0), 65_537
    if dtype.kind == "b":
        return random.random(size) < 0.5
    if dtype.kind in "iu":
        quantized = signed and dtype.itemsize == 1  # Wider integers may be indices.
        return random.integers(1, 100 if quantized else 2, size).astype(dtype)
    return (random.uniform(0.25, 1, size) * (random.choice([-1, 1], size) if signed else 1)).astype(dtype)
