"""Optimizes ONNX's own operator tests, with the optimizer's own check off.

python -m tests.soundness.operator_suite [PART_OF_A_NAME ...]
"""

import sys
import warnings
from collections import Counter
from contextlib import suppress
from random import Random
from zlib import crc32

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import eqsat_opt
from tests.soundness.random_graphs import RandomCosts
from tests.support import run


def operator_cases():
    with warnings.catch_warnings(action="ignore"):  # The cases overflow on purpose.
        return collect_testcases()


def _plain(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _is_tensor(value):
    return isinstance(value, np.ndarray | np.generic)


def _has_layout(value, array):
    return value.type.HasField("tensor_type") and array.ndim and array.size


def as_it_is(model, feeds, expected, random):
    pass


def with_constants(model, feeds, expected, random):
    """All inputs but the first are initializers."""
    for value in list(model.graph.input[1:]):
        if _is_tensor(feeds[value.name]):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(value.name)), value.name))
            if model.ir_version >= 4:
                model.graph.input.remove(value)


def wrapped(model, feeds, expected, random):
    """The first input and the outputs come and go in another layout, so that the op can move to it."""
    with_constants(model, feeds, expected, random)
    graph, key, split = model.graph, random.random(), random.random() < 0.5

    def layout(array):
        """A perm, which is the same for each tensor of a rank, and then a shape."""
        perm = Random(key).sample(range(array.ndim), array.ndim)
        shape = [array.shape[axis] for axis in perm]
        return perm, shape, [1, *shape[:-2], int(np.prod(shape[-2:]))] if split else [shape[0], 1, *shape[1:]]

    def relabel(value, array, perm, shape):
        value.CopyFrom(helper.make_tensor_value_info(f"{value.name}_outer", value.type.tensor_type.elem_type, shape))
        return array.transpose(perm).reshape(shape).copy()

    def reshape(source, target, shape):
        sizes = helper.make_node("Constant", [], [f"{target}_shape"], value=numpy_helper.from_array(np.array(shape)))
        return [sizes, helper.make_node("Reshape", [source, f"{target}_shape"], [target])]

    nodes = list(graph.node)
    for value in graph.input[:1]:
        if _has_layout(value, array := feeds[name := value.name]):
            perm, inner, outer = layout(feeds.pop(name))
            feeds[f"{name}_outer"] = relabel(value, array, perm, outer)
            back = helper.make_node("Transpose", [f"{name}_moved"], [name], perm=np.argsort(perm).tolist())
            nodes[:0] = [*reshape(value.name, f"{name}_moved", inner), back]
    for index, (value, array) in enumerate(zip(graph.output, expected, strict=True)):
        if _has_layout(value, array):
            name, (perm, _, outer) = value.name, layout(array)
            expected[index] = relabel(value, array, perm, outer)
            nodes.append(helper.make_node("Transpose", [name], [f"{name}_moved"], perm=perm))
            nodes += reshape(f"{name}_moved", value.name, outer)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


VARIANTS = (as_it_is, with_constants, wrapped)


def _assert_same(actual, expected, rtol, atol):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            _assert_same(*pair, rtol, atol)
    elif _is_tensor(expected) and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, _plain(expected), strict=True)


def assert_right(model, feeds, expected, case, slack=1):
    arrays = {name: np.asarray(value) if _is_tensor(value) else value for name, value in feeds.items()}
    _assert_same(run(model, arrays), expected, case.rtol * slack, case.atol * slack**3)


def unpacked(case, variant):
    """A copy of the model, its feeds and its expected outputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, expected = (list(map(_plain, values)) for values in case.data_sets[0])
    feeds = {value.name: data for value, data in zip(model.graph.input, inputs, strict=True)}
    variant(model, feeds, expected, Random(crc32(case.name.encode())))
    return model, feeds, expected


def check_case(case, variant):
    """Raises if optimizing crashes or spoils the case. Returns whether ONNX Runtime got it right beforehand."""
    (model, feeds, expected), seed = unpacked(case, variant), crc32(case.name.encode())
    prices = {"cost_model": RandomCosts(seed)} if variant is wrapped and seed % 2 else {"target": "portable"}
    after = eqsat_opt.optimize(model, check=False, **prices).to_proto()
    was_right = False
    with suppress(Exception):
        assert_right(model, feeds, expected, case)
        was_right = True
    if was_right:
        assert_right(after, feeds, expected, case, slack=4)
    return was_right


def main(*parts):
    counts = Counter()
    for case in operator_cases():
        for variant in VARIANTS if not parts or any(part in case.name for part in parts) else ():
            try:
                counts["stayed right" if check_case(case, variant) else "could not be compared"] += 1
            except Exception as error:
                counts["failed"] += 1
                message = " ".join(str(error).split())[:250]
                print(f"{case.name}, {variant.__name__}: {type(error).__name__}: {message}", flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("stayed right", "could not be compared", "failed")))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
