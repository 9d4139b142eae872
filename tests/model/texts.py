"""Small models from ONNX text."""

import numpy as np
import onnx
import onnx_ir as ir


def parse(graph: str, opset: int = 18, ir_version: int = 8, **weights: np.ndarray) -> ir.Model:
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "other" : 1]>'
    proto = onnx.parser.parse_model(f"{header} g {graph}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return ir.from_proto(proto)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
