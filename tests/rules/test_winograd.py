import pytest

import eqsat_opt
from eqsat_opt.costs.signature import Price
from eqsat_opt.costs.work import work
from tests.rules.cases import Case, each, model, rule_cases
from tests.support import assert_equivalent, op_counts

_DOUBLED = "a = Resize(x, , [1.0,1.0,2.0,2.0]); "

CASES = [
    *rule_cases(
        "winograd-upsampling",
        "float[N,4,H,W] x, float[5,4,3,3] w, float[5] wb",
        fires=_DOUBLED + "y = Conv<pads=[1,1,1,1]>(a, w, wb)",
        stays=[
            _DOUBLED + "y = Conv<pads=[1,1,0,1]>(a, w)",
            _DOUBLED.replace("Resize", 'Resize<mode="linear">') + "y = Conv<pads=[1,1,1,1]>(a, w)",
        ],
    ),
    *rule_cases(
        "winograd-tiles",
        "float[1,128,8,7] x, float[128,128,3,3] w, float[128] wb",
        fires=["y = Conv<pads=[1,1,1,1]>(x, w, wb)", "y = Conv<pads=[2,4,2,4], dilations=[1,2]>(x, w)"],
        stays="y = Conv<strides=[2,2]>(x, w)",
    ),
    *rule_cases(
        "winograd-rows",
        "float[1,48,14,7] x, float[N,48,H,W] z, float[48,48,3,3] w, float[48,48,5,2] w5, float[48] wb",
        fires=[
            "y = Conv<pads=[1,1,1,1]>(x, w, wb)",
            "y = Conv<pads=[0,2,3,0], strides=[1,2], dilations=[1,2]>(x, w)",
            "y = Conv<pads=[2,0,2,1]>(x, w5, wb)",
            "y = Conv<pads=[1,1,1,1]>(z, w, wb)",
        ],
        stays=["y = Conv<strides=[2,1]>(x, w)", "y = Conv<dilations=[6,1]>(x, w)"],
    ),
    *rule_cases(
        "winograd-rows",
        "float[1,64,1,90] x, float[1,64,1,W] z, float[1,64,41,2] t, float[64,64,1,11] w, float[64,64,7,1] wt",
        fires=[
            "y = Conv<pads=[0,5,0,5]>(x, w)",
            "y = Conv<pads=[1,15,0,0], dilations=[1,3]>(x, w)",
            "y = Conv<pads=[0,10,0,10], dilations=[1,2]>(z, w)",
            "y = Conv<pads=[15,0,15,0], dilations=[5,1]>(t, wt)",
        ],
        stays="y = Conv<strides=[1,2]>(x, w)",
    ),
    *rule_cases(
        "winograd-rows",
        "float[1,96,8,5] x, float[128,48,3,3] w, float[96,1,3,3] w1, float[128] wb",
        fires="y = Conv<group=2, pads=[1,1,1,1]>(x, w, wb)",
        stays="y = Conv<group=96>(x, w1)",
    ),
    *rule_cases(
        "stride-by-phases",
        "float[N,96,H,7] x, float[1,96,1,40] z, float[96,96,3,3] w, float[96,96,1,10] w1, float[96] wb",
        fires=["y = Conv<strides=[2,2], pads=[1,0,0,1]>(x, w, wb)", "y = Conv<strides=[1,3]>(z, w1)"],
        stays=["y = Conv<strides=[3,3]>(x, w)", "y = Conv<strides=[2,2], dilations=[2,1], pads=[2,0,2,0]>(x, w)"],
    ),
    Case("winograd-rows", True, "float[1,48,7,W] x, float[48,48,3,3] w", "y = Conv<pads=[1,1,1,1]>(x, w)", opset=9),
    *rule_cases(
        "winograd-activation",
        "float[1,48,8,7] x, float[48,48,3,3] w, float[48,48,1,3] w1",
        fires="c = Conv<pads=[1,1,1,1]>(x, w); y = Clip(c, -1.0, 2.0)",
        stays="c = Conv(x, w1); y = Relu(c)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


class Multiplications:
    def prices(self, signatures):
        def price(signature):
            return [Price(sum(work(signature, step).flops for step in signature.steps) / 1000)]

        return {signature: [] if signature.crossing else price(signature) for signature in signatures}


@pytest.mark.parametrize(("opset", "is_rewritten"), [(9, False), (13, True)])
def test_strips_fit_an_image_of_any_height(opset, is_rewritten):
    """Before opset 10, a Slice can't crop to a computed size."""
    before = model("float[N,48,H,W] x, float[48,48,3,3] w", "c = Conv<pads=[1,1,1,1]>(x, w); y = Relu(c)", opset)
    result = eqsat_opt.optimize(before, cost_model=Multiplications(), input_shapes={"x": (1, 48, 64, 64)}, check=False)
    assert (op_counts(result.to_proto())["Conv"] > 1) == is_rewritten
    assert_equivalent(before, result.to_proto(), [{"H": height, "W": 3} for height in range(1, 10)])


@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_strips_fit_a_signal_of_any_length(dilation):
    body = f"y = Conv<pads=[{3 * dilation},{3 * dilation}], dilations=[{dilation}]>(x, w, wb)"
    before = model("float[N,64,W] x, float[64,64,7] w, float[64] wb", body)
    result = eqsat_opt.optimize(before, cost_model=Multiplications(), input_shapes={"x": (1, 64, 999)}, check=False)
    assert "winograd-rows" in result.report.rules
    assert_equivalent(before, result.to_proto(), [{"W": length} for length in (*range(1, 10), 50)])


@pytest.mark.parametrize(("taps", "stride"), [(3, 2), (4, 2), (7, 3)])
def test_phases_fit_a_signal_of_any_length(taps, stride):
    body = f"y = Conv<pads=[{taps // 2},{taps // 2}], strides=[{stride}]>(x, w, wb)"
    before = model(f"float[N,256,W] x, float[256,256,{taps}] w, float[256] wb", body)
    result = eqsat_opt.optimize(before, cost_model=Multiplications(), input_shapes={"x": (1, 256, 999)}, check=False)
    assert {"stride-by-phases", "winograd-rows"} <= result.report.rules.keys()
    assert_equivalent(before, result.to_proto(), [{"W": length} for length in (*range(1, 14), 50)])


def test_strips_fit_a_length_that_depends_on_data():
    body = "m = Greater(z, -1.0); s = Compress<axis=2>(x, m); y = Conv<pads=[9,9], dilations=[3]>(s, w)"
    before = model("float[N,64,500] x, float[500] z, float[64,64,7] w", body)
    before.graph.output[0].type.tensor_type.shape.CopyFrom(before.graph.input[0].type.tensor_type.shape)
    before.graph.output[0].type.tensor_type.shape.dim[2].dim_param = "found"
    result = eqsat_opt.optimize(before, cost_model=Multiplications())
    assert "winograd-rows" in result.report.rules
    assert_equivalent(before, result.to_proto())


def test_differences_fit_an_image_of_any_size():
    before = model("float[N,32,H,W] x, float[32,32,3,3] w", _DOUBLED + "y = Conv<pads=[1,1,1,1]>(a, w)")
    shapes, others = {"x": (1, 32, 64, 64)}, ["upsample-into-conv"]
    result = eqsat_opt.optimize(before, cost_model=Multiplications(), input_shapes=shapes, disable_rules=others)
    assert "winograd-upsampling" in result.report.rules
    assert_equivalent(before, result.to_proto(), [{"N": n, "H": h, "W": 3 - n} for n in (0, 1, 2) for h in (1, 3)])
