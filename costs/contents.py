"""Valid data for a probe's tensors."""

import functools
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from eqsat_opt.costs.schemas import schema
from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.costs.work import LOOKS_UP, nbytes
from eqsat_opt.ops import SCATTERS

_INDEXED = LOOKS_UP | SCATTERS
_FIRST_IS_VALID = frozenset({"cache_indirection", "g_idx", "past_sequence_length", "position_ids", "segment_ids"})
"""Inputs that index something whose size the probe doesn't know."""


def special(signature: Signature, index: int) -> NDArray[Any] | None:
    """The contents of an operand for which noise won't do."""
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
    return None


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


def noise(operand: Operand, signed: bool) -> NDArray[Any]:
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


def stored_noise(operand: Operand, signed: bool, folder: Path) -> onnx.TensorProto:
    """A weight in a file that all probes share, so that none has to build, serialize and parse its own."""
    path, pool = folder / f"noise-{operand.dtype}-{signed}", _pool(operand.dtype, signed)
    with path.open("ab") as file:
        while file.tell() < nbytes(operand):
            file.write(pool.tobytes())
    tensor = onnx.TensorProto(data_type=operand.dtype, dims=operand.shape, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=path.name)
    tensor.external_data.add(key="length", value=str(nbytes(operand)))
    return tensor
