import pytest

import eqsat_opt
from eqsat_opt.costs.signature import Price
from tests.rules.cases import each, model, rule_cases
from tests.support import assert_equivalent

CASES = [
    *rule_cases(
        "several-pixels-at-once",
        "float[N,4,H,W] x, float[1,4,7,9] odd, float[2,4,3,3] w, float[2] wb, float[1,4,1,7] w7, float[16,4,3,3] w16",
        fires=[
            "y = Conv<pads=[1,1,1,1]>(x, w, wb)",
            "y = Conv<pads=[0,2,1,0]>(odd, w)",
            "y = Conv<pads=[0,3,0,3]>(x, w7)",
        ],
        stays=["y = Conv<pads=[1,1,1,1]>(x, w16)", "y = Conv<strides=[2,2]>(odd, w)"],
    ),
    *rule_cases(
        "transposed-patches-are-linear",
        "float[N,4,H,W] x, float[N,4,W] signal, float[4,3,2,3] w, float[4,3,2] w1, float[3] wb",
        fires=["y = ConvTranspose<strides=[2,3]>(x, w, wb)", "y = ConvTranspose<strides=[2]>(signal, w1)"],
        stays=[
            "y = ConvTranspose<strides=[2,2]>(x, w)",
            "y = ConvTranspose<strides=[2,3], pads=[1,0,0,0], output_padding=[1,0]>(x, w)",
        ],
    ),
    *rule_cases(
        "columns-are-pixels",
        "float[1,4,6,5] x, float[1,3,5] one, float[2,3,5] two",
        fires="a = Transpose<perm=[0,3,2,1]>(x); b = Reshape(a, [1,5,24]); y = MatMul(one, b)",
        stays="a = Transpose<perm=[0,3,2,1]>(x); b = Reshape(a, [1,5,24]); y = MatMul(two, b)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


class Pixels:
    """A Conv costs as much for one output channel as for many."""

    def prices(self, signatures):
        def price(signature):
            shapes = [step.outputs[0].shape for step in signature.steps if step.op_type == "Conv"]
            return [Price(1 + sum(shape[-2] * shape[-1] if len(shape) == 4 else shape[-1] for shape in shapes))]

        return {signature: [] if signature.crossing else price(signature) for signature in signatures}


@pytest.mark.parametrize(("kernel", "pads"), [("3,3", "1,1,1,1"), ("1,7", "0,6,0,0"), ("4,1", "1,0,2,0")])
def test_blocks_fit_an_image_of_any_size(kernel, pads):
    before = model(f"float[N,4,H,W] x, float[1,4,{kernel}] w, float[1] wb", f"y = Conv<pads=[{pads}]>(x, w, wb)")
    result = eqsat_opt.optimize(before, cost_model=Pixels(), input_shapes={"x": (1, 4, 64, 64)})
    assert "several-pixels-at-once" in result.report.rules
    assert_equivalent(before, result.to_proto(), [{"N": side % 3, "H": side, "W": 10 - side} for side in range(1, 10)])
