"""How much a signature moves and computes, whatever runs it."""

from math import prod
from typing import NamedTuple

from onnx import helper

from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.ops import COPIES, GATHERS, RESHAPES

LANES = 16
"""Floats in the widest vector register."""
LOOKS_UP = GATHERS | {"com.microsoft.GatherBlockQuantized"}
_EMBEDS = frozenset({"RotaryEmbedding", "com.microsoft.EmbedLayerNormalization", "com.microsoft.RotaryEmbedding"})
"""Ops that compute with a few rows of large tables."""


class Work(NamedTuple):
    bytes: int
    flops: int


def nbytes(operand: Operand) -> int:
    return prod(operand.shape) * helper.tensor_dtype_to_np_dtype(operand.dtype).itemsize


def total_bytes(signature: Signature) -> int:
    return sum(map(nbytes, signature.tensors))


def weight_bytes(signature: Signature) -> int:
    """How much of its constants a signature reads: a Gather reads only some rows."""
    constants = sum(nbytes(operand) for operand in signature.operands if operand.constant)
    return min(constants, sum(work(signature, step).bytes for step in signature.steps))


def work(signature: Signature, step: Step) -> Work:
    if step.op_type in RESHAPES or step.op_type in ("Shape", "Size"):
        return Work(0, 0)
    tensors = signature.tensors
    inputs = [tensors[index] for index in step.inputs if index is not None]
    written = sum(map(nbytes, step.outputs))
    if step.op_type in LOOKS_UP or step.op_type == "Slice":  # These read only what they write.
        return Work(2 * written, 0)
    if step.op_type in _EMBEDS:
        return Work(3 * written, 3 * prod(step.outputs[0].shape))
    if step.op_type in COPIES:
        return Work(written + sum(nbytes(operand) for operand in inputs if operand.values is None), 0)
    if (products := _products(step, inputs)) is not None:
        # A bias is left out, so that one product costs the same as a Conv, a Gemm and a MatMul.
        read = inputs[:2] if step.op_type in ("Conv", "ConvTranspose", "Gemm") else inputs
        if step.op_type == "com.microsoft.GroupQueryAttention":  # Its rotary tables are only looked up.
            read = [tensors[index] for index in step.inputs[:5] if index is not None]
        return Work(written + sum(map(nbytes, read)), 2 * products)
    window = dict(step.attributes).get("kernel_shape")
    if isinstance(window, tuple):
        flops = prod(step.outputs[0].shape) * prod(map(int, window))
    else:
        flops = max(prod(operand.shape) for operand in (*inputs, *step.outputs))
    return Work(written + sum(map(nbytes, inputs)), flops)


def _products(step: Step, inputs: list[Operand]) -> int | None:
    """The multiply-adds of an op that is a sum of products."""
    shapes = [operand.shape for operand in inputs]
    attributes = dict(step.attributes)
    outputs = prod(step.outputs[0].shape)
    match step.op_type:
        case "Conv" | "ConvInteger" | "com.microsoft.FusedConv":
            return outputs * prod(shapes[1][1:])
        case "QLinearConv" | "com.microsoft.QLinearConv":
            return outputs * prod(shapes[3][1:])
        case "ConvTranspose":
            return prod(shapes[0]) * prod(shapes[1][1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return outputs * shapes[0][-1]
        case "com.microsoft.MatMulNBits" | "com.microsoft.MatMulBnb4":
            return outputs * shapes[0][-1]
        case "com.microsoft.DynamicQuantizeMatMul" | "com.microsoft.MatMulIntegerToFloat":
            return outputs * shapes[0][-1]
        case "com.microsoft.FusedMatMul":
            return outputs * shapes[0][-2 if attributes.get("transA") else -1]
        case "com.microsoft.GroupQueryAttention" | "com.microsoft.MultiHeadAttention":
            keys = step.outputs[1].shape[2] if len(step.outputs) > 1 else _key_count(step, inputs)
            return 2 * outputs * keys
        case "com.microsoft.Attention" | "com.microsoft.QAttention":
            return prod(shapes[0]) * shapes[1][-1] + 2 * outputs * shapes[0][1]
        case "Gemm" | "com.microsoft.FusedGemm" | "com.microsoft.QGemm":
            return outputs * shapes[0][0 if attributes.get("transA") else -1]
        case "Attention":
            return (prod(shapes[0]) + outputs) * shapes[1][-2]
        case "GRU" | "LSTM" | "RNN":
            return prod(shapes[0][:2]) * (prod(shapes[1]) + prod(shapes[2]))
        case "Einsum":
            terms = str(attributes["equation"]).replace(" ", "").partition("->")[0].split(",")
            sizes: dict[str, int] = {}
            for term, shape in zip(terms, shapes, strict=True):
                before, _, after = term.partition("...")
                rest = len(shape) - len(after)
                sizes |= zip(before + after, shape[: len(before)] + shape[rest:], strict=True)
                sizes["..."] = max(sizes.get("...", 1), prod(shape[len(before) : rest]))
            return prod(sizes.values())
    return None


def _key_count(step: Step, inputs: list[Operand]) -> int:
    """Keys may be packed with the queries, and may have their heads in front."""
    keys = inputs[1 if len(step.inputs) > 1 and step.inputs[1] is not None else 0].shape
    return keys[2 if len(keys) == 4 else 1]
