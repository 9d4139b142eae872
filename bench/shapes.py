"""Graphs of extreme shapes, each at any size."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import numpy_helper


def _model(lines: list[str], weights: dict[str, tuple[int, ...]], shape: str = "1,8,6,4") -> onnx.ModelProto:
    """From x0 to y. Weights lie near 1, so that long chains stay in range."""
    header = f'<ir_version: 8, opset_import: ["" : 17]> g (float[{shape}] x0) => (float[] y)'
    model, rng = onnx.parser.parse_model(f"{header} {{ {' '.join(lines)} }}"), np.random.default_rng(0)
    for name, dims in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.uniform(0.99, 1.01, dims).astype(np.float32), name))
    return onnx.shape_inference.infer_shapes(model)


def _names(prefix: str, count: int) -> str:
    return ", ".join(f"{prefix}{i}" for i in range(count))


def fan_out(count: int) -> onnx.ModelProto:
    lines = [f"m{i} = MatMul(x0, w{i}) t{i} = Tanh(m{i})" for i in range(count)]
    return _model([*lines, f"y = Sum({_names('t', count)})"], {f"w{i}": (4, 4) for i in range(count)})


def affine_chain(count: int) -> onnx.ModelProto:
    lines = [f"x{i + 1} = {'Add' if i % 2 else 'Mul'}(x{i}, w{i})" for i in range(count)]
    return _model([*lines, f"y = Tanh(x{count})"], {f"w{i}": (4,) for i in range(count)})


def product_chain(count: int) -> onnx.ModelProto:
    lines = [f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(count)]
    return _model([*lines, f"y = Tanh(x{count})"], {f"w{i}": (1, 1) for i in range(count)}, "1,8,6,1")


def wide_split(count: int) -> onnx.ModelProto:
    lines = [f"t{i} = {'Tanh' if i % 2 else 'Relu'}(p{i})" for i in range(count)]
    ends = f"{_names('p', count)} = Split<axis=1>(x0)", f"y = Concat<axis=2>({_names('t', count)})"
    return _model([ends[0], *lines, ends[1]], {}, f"1,{count},4")


def fan_in(count: int) -> onnx.ModelProto:
    lines = [f"m{i} = Mul(x0, w{i}) t{i} = Transpose<perm=[0,2,3,1]>(m{i})" for i in range(count)]
    return _model([*lines, f"y = Concat<axis=3>({_names('t', count)})"], {f"w{i}": (4,) for i in range(count)})


def elementwise_chain(count: int) -> onnx.ModelProto:
    lines = [f"t{i + 1} = {'Tanh' if i % 2 else 'Softplus'}(t{i})" for i in range(count)]
    return _model(["t0 = Transpose<perm=[0,2,3,1]>(x0)", *lines, f"y = Transpose<perm=[0,3,1,2]>(t{count})"], {})


SHAPES: dict[str, tuple[Callable[[int], onnx.ModelProto], int]] = {
    "MatMuls on one input": (fan_out, 20),
    "Muls and Adds in a chain": (affine_chain, 25),
    "MatMuls in a chain": (product_chain, 25),
    "Outputs of a Split": (wide_split, 200),
    "Operands of a Concat": (fan_in, 100),
    "Activations between two Transposes": (elementwise_chain, 200),
}
"""Each with the smaller of the two sizes to compare."""
