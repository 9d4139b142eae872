import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import eqsat_opt
from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import load

from .oracle import noise

SIZE = 256
BODY = "t = Transpose <perm = [0,2,1]> (x)  r = Relu (t)  b = Transpose <perm = [0,2,1]> (r)"


def sparse(indices=(1, 7, 300, 5000)):
    values = numpy_helper.from_array(np.float32([0.5, -1.25, 2.0, 0.75]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [SIZE, SIZE])


def pruned(nodes="y = MatMul (b, w)", tensor=None, inputs=""):
    header = '<ir_version: 8, opset_import: ["" : 13]>'
    signature = f"g (float[N,3,{SIZE}] x{inputs}) => (float[N,3,{SIZE}] y)"
    model = onnx.parser.parse_model(f"{header} {signature} {{ {BODY} {nodes} }}")
    model.graph.sparse_initializer.append(tensor or sparse())
    return model


def as_a_constant():
    model = pruned()
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], sparse_value=model.graph.sparse_initializer.pop())
    )
    return model


def in_a_branch():
    branches = f"then_branch = a () => (float[N,3,{SIZE}] p) {{ p = MatMul (b, w) }}, "
    branches += f"else_branch = e () => (float[N,3,{SIZE}] q) {{ q = Neg (b) }}"
    model = pruned(f"m = ReduceMax <keepdims = 0> (b)  c = Cast <to = 9> (m)  y = If <{branches}> (c)")
    model.graph.node[-1].attribute[0].g.sparse_initializer.append(model.graph.sparse_initializer.pop())
    return model


MODELS = {
    "plain": pruned(),
    "coordinates": pruned(tensor=sparse([[0, 1], [0, 7], [3, 2], [255, 255]])),
    "foldable": pruned("e = Exp (w)  y = MatMul (b, e)"),
    "can be fed": pruned(inputs=f", float[{SIZE},{SIZE}] w"),
    "a Constant": as_a_constant(),
    "in a branch": in_a_branch(),
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"target": "portable"}) for name in MODELS),
        ("plain", {}),
        ("plain", {"target": "portable", "opset": 17}),
    ],
)
def test_sparse_weights_stay_sparse(name, settings, tmp_path):
    before = MODELS[name]
    result = eqsat_opt.optimize(before, **settings)
    result.save(tmp_path / "out.onnx")
    after = onnx.load(tmp_path / "out.onnx")
    assert after.ByteSize() < before.ByteSize() + 1000 and after.graph.input == before.graph.input
    assert bool(after.graph.sparse_initializer) == (name != "a Constant")
    assert not [node for node in after.graph.node if node.op_type == "Transpose" and "x" in node.input]
    assert not result.report.notes
    sessions = [onnxruntime.InferenceSession(model.SerializeToString()) for model in (before, after)]
    expected, actual = (session.run(None, {"x": noise(2, 3, SIZE)})[0] for session in sessions)
    assert expected.any()
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("indices", [[1, 2, 3], [1, 2, 3, SIZE * SIZE], [-1, 2, 3, 4], [[0, SIZE]] * 4])
def test_bad_indices_are_refused(indices):
    with pytest.raises(EqsatError, match="indices of the sparse tensor 'w'"):
        load(pruned(tensor=sparse(indices)))
