import onnx_ir as ir

from eqsat_opt.model.files import to_proto
from eqsat_opt.model.interface import finish
from eqsat_opt.shapes.analysis import infer_shapes
from tests.rules.cases import BINDINGS, model
from tests.support import assert_equivalent

STRIDED = "a = Conv<strides=[2,2]>(x, w); b = Conv<strides=[2,2]>({}, w2); y = Add(a, b)"


def types_in_result(other):
    before = model("float[N,4,H,W] x, float[1,4,1,1] z, float[4,4,1,1] w, float[4,4,1,1] w2", STRIDED.format(other))
    infer_shapes(analysed := ir.from_proto(before))
    finish(analysed)
    assert_equivalent(before, after := to_proto(analysed), BINDINGS)
    return {info.name: info.type for info in after.graph.value_info}


def test_images_of_one_symbolic_size_are_declared_alike_where_they_are_added():
    types = types_in_result("x")
    assert types["a"] == types["b"]


def test_addends_that_broadcast_are_not_declared():
    assert not types_in_result("z")
