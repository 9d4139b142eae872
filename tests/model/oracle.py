"""Models written as ONNX text, and checks of them against ONNX Runtime that use none of our own plumbing."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from eqsat_opt.model.files import clone, load, to_proto
from eqsat_opt.model.interface import finish


def parse(text, opset=18, ir_version=8):
    imports = f'["" : {opset}, "local" : 1]' if "local." in text else f'["" : {opset}]'
    return load(onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: {imports}>\n{text}"))


def finished(model):
    model = clone(model)
    finish(model)
    return to_proto(model)


def run(proto, feeds, extra=()):
    """The outputs by name, with those of the `extra` values."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    present = {output.name for output in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in extra if name not in present)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    results = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    return {output.name: result for output, result in zip(proto.graph.output, results, strict=True)}


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_same(before, after, **feeds):
    proto = finished(after)
    onnx.checker.check_model(proto, full_check=True)
    expected, actual = run(finished(before), feeds), run(proto, feeds)
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-4, strict=True)


def ops(graph):
    return [node.op_type for node in graph]


def value(model, name):
    return ir.convenience.create_value_mapping(model.graph)[name]
