import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import clone
from eqsat_opt.prepare.conversion import convert_opset
from eqsat_opt.prepare.interface import change_layout, parse_layout, pin_shapes
from eqsat_opt.prepare.simplify import simplify
from tests.model.oracle import assert_same, finished, noise, parse, run, value

SUM = "g (float[N,2,3] a, float[N,2,3] b) => (float[M,2,3] y) { y = Add(a, b) }"


def test_pinning_reaches_other_inputs_and_the_outputs():
    model = parse(SUM)
    simplify(model)
    pin_shapes(model, {"a": (4, 2, 3)})
    assert [value(model, name).shape for name in "aby"] == [ir.Shape([4, 2, 3])] * 3


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"c": (1,)}, "no input 'c'; it has 'a', 'b'"),
        ({"a": (1, 2)}, "declared as"),
        ({"a": (1, 2, 4)}, "declared as"),
    ],
)
def test_impossible_pins(shapes, cause):
    with pytest.raises(EqsatError, match=cause):
        pin_shapes(parse(SUM), shapes)


def test_pins_may_give_one_name_two_sizes():
    model = parse(SUM)
    pin_shapes(model, {"a": (1, 2, 3), "b": (2, 2, 3)})
    assert [value(model, name).shape[0] for name in "aby"] == [1, 2, 2]


def test_layout_changes_keep_names_and_meaning():
    model, perm = parse(SUM), parse_layout("NCW:CWN")
    change_layout(model, "a", perm)
    change_layout(model, "y", perm)
    onnx.checker.check_model(finished(model), full_check=True)
    a = noise(4, 2, 3)
    np.testing.assert_array_equal(run(finished(model), {"a": a.transpose(perm), "b": a})["y"], 2 * a.transpose(perm))
    with pytest.raises(EqsatError, match="does not reorder"):
        change_layout(model, "b", (1, 0))


def test_layout_spellings():
    assert parse_layout("NCHW:NHWC") == parse_layout("0, 2, 3, 1") == (0, 2, 3, 1)
    for text in ("", "NCHW", "NCHW:NHW", "NCHH:NHHC", "0,0", "1,2"):
        with pytest.raises(EqsatError):
            parse_layout(text)


def test_conversion_keeps_meaning_and_reads_no_weights():
    model = parse(
        """g (float[N,400] x, float[1] fed = {1}) => (float[N,1,400] y) <float w = {0}>
        { a = Mul(x, w) b = local.F(a) c = Add(b, fed) y = Unsqueeze<axes=[1]>(c) }
        <domain: "local", opset_import: ["" : 11]> F (p) => (q) { q = Softmax(p) }""",
        opset=11,
    )
    reads = []
    weight = ir.LazyTensor(lambda: reads.append(1) or ir.tensor(noise(400)), ir.DataType.FLOAT, ir.Shape([400]))
    value(model, "w").const_value = weight
    result = clone(model)
    convert_opset(result, 18)
    assert result.opset_imports[""] == 18 and not reads
    assert [v.name for v in result.graph.inputs] == ["x", "fed"]
    assert_same(model, result, x=noise(2, 400))


@pytest.mark.parametrize("opset", [5, 8])
def test_impossible_conversions(opset):
    with pytest.raises(EqsatError, match="opset"):
        convert_opset(parse("g (float[2] x) => (float[2] y) { y = Erf(x) }"), opset)
