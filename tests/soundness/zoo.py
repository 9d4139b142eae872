"""Optimizes the zoo models that ship with the onnx package, as they are and with seeded random weights.

python -m tests.soundness.zoo
"""

from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import eqsat_opt
from tests.support import assert_equivalent, op_counts

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"


def with_random_weights(model):
    """The weights come from ConstantOfShape, and being uniform they would hide a wrong permutation."""
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, name = shapes[node.input[0]], node.output[0]
        values = random.random(shape, np.float32)
        # Variances must be positive, and signals should neither die nor saturate the final Softmax.
        values = 0.5 + values if len(shape) == 1 else (2 * values - 1) * np.float32(prod(shape[1:]) ** -0.5)
        graph.initializer.append(numpy_helper.from_array(values, name))
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        graph.node.remove(node)
    return model


def check_model(name, **settings):
    """Returns the result for random weights."""
    light = onnx.load(FOLDER / f"light_{name}.onnx")
    result = eqsat_opt.optimize(light, target="portable", check=False, **settings).to_proto()
    assert result.ByteSize() <= light.ByteSize() + 64 * 1024
    assert_equivalent(light, result)
    before = with_random_weights(light)
    after = eqsat_opt.optimize(before, target="portable", check=False, **settings).to_proto()
    assert after.ByteSize() <= 1.25 * before.ByteSize()
    assert_equivalent(before, after)
    return after


if __name__ == "__main__":
    for path in sorted(FOLDER.glob("light_*.onnx")):
        print(path.stem, dict(op_counts(check_model(path.stem.removeprefix("light_")))), flush=True)
