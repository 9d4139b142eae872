"""Single nodes for the tests of lowering, and a comparison that includes NaN, infinities and empty tensors."""

import numpy as np
import onnx
import onnx_ir as ir

from eqsat_opt.model.files import to_proto
from eqsat_opt.model.interface import finish
from tests.rules.cases import model as text_model
from tests.support import random_feeds, run

BINDINGS = ({"N": 2, "T": 5}, {"N": 3, "T": 3}, {"N": 1, "T": 4})
EMPTY = ({"N": 0, "T": 4}, {"N": 2, "T": 0})
_SPECIAL = [np.nan, np.inf, -np.inf, 0, 2.5, -1.5, 100, -100]


def model(inputs, body, opset=21, **arrays):
    """As in the rules' tests, with more initializers."""
    declared = [f"{ir.tensor(array).dtype.name.lower()}{list(array.shape)} {name}" for name, array in arrays.items()]
    result = text_model(", ".join([inputs, *declared]).replace("[]", ""), body, opset)
    for value in [value for value in result.graph.input if value.name in arrays]:
        result.graph.input.remove(value)
        result.graph.initializer.append(onnx.numpy_helper.from_array(arrays[value.name], value.name))
    for dim in (dim for value in result.graph.output for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param.startswith("unk"):
            dim.ClearField("dim_param")
    return result


def finished(model):
    finish(model)
    return to_proto(model)


def _feeds(model, binding, special):
    feeds, random = random_feeds(model, binding), np.random.default_rng(1)
    for name, array in feeds.items():
        if array.dtype.kind == "i":  # Inputs named i are indices into an axis of at least 2.
            feeds[name] = random.choice([-2, -1, 0, 1] if name == "i" else [-7, -4, -1, 1, 2, 6], array.shape)
        elif special and array.dtype.kind == "f":
            feeds[name] = np.where(random.random(array.shape) < 0.3, random.choice(_SPECIAL, array.shape), array)
        feeds[name] = np.asarray(feeds[name], array.dtype)
    return feeds


def assert_same(before, after, special=True, empty=True):
    """`special` mixes NaN and infinities into one run. Empty tensors count wherever the input runs on them."""
    onnx.checker.check_model(after, full_check=True)
    for place, binding in enumerate([*BINDINGS, *(EMPTY if empty else ())]):
        feeds = _feeds(before, binding, special and place == 0)
        try:
            expected = run(before, feeds)
        except Exception:
            if binding in EMPTY:
                continue
            raise
        for wanted, actual in zip(expected, run(after, feeds), strict=True):
            tolerance = 5e-3 if wanted.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance / 10, strict=True)
