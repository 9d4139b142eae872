"""An oracle that shares no code with the optimizer's own check."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort

parse = onnx.parser.parse_model


def op_counts(model):
    return Counter(node.op_type for node in model.graph.node)


def fed_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else ()
    return [value for value in model.graph.input if value.name not in constants]


def random_feeds(model, binding, seed=0, ints=(0, 1)):
    """`binding` gives the sizes of symbols, and whole shapes by the inputs' names."""
    rng, feeds = np.random.default_rng(seed), {}
    for value in fed_inputs(model):
        tensor = value.type.tensor_type
        shape = [binding.get(dim.dim_param, 2) if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        shape = binding.get(value.name, shape)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(
            rng.normal(size=shape) if dtype.kind == "f" else rng.integers(*ints, shape, endpoint=True), dtype
        )
    return feeds


def session(model, optimized=False):
    if model.opset_import[0].version < 7 and not model.opset_import[0].domain:
        model = onnx.version_converter.convert_version(model, 7)  # ONNX Runtime has few kernels for older opsets.
    options = ort.SessionOptions()
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options)


def run(model, feeds):
    return session(model).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-4):
    """Numbers agree to within a share of their range, NaNs included. Sequences and maps agree entry by entry."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_close(np.array([actual[key] for key in expected]), np.array(list(expected.values())), tolerance)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, tolerance)
    elif expected.dtype == object:
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance * scale)


def assert_same_interface(before, after):
    assert list(after.graph.output) == list(before.graph.output)
    assert fed_inputs(after) == fed_inputs(before)


def assert_equivalent(before, after, bindings=({},), tolerance=1e-4):
    """The interface is kept, the model is valid, and the outputs agree."""
    onnx.checker.check_model(after, full_check=True)
    assert_same_interface(before, after)
    for binding in bindings:
        feeds = random_feeds(before, binding)
        assert_close(run(after, feeds), run(before, feeds), tolerance)


def model(signature, body, **weights):
    """A weight is an array, or the shape of a random one."""
    proto = parse(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.normal(size=value).astype(np.float32) if isinstance(value, tuple) else value
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto
