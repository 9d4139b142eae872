"""One graph for several operating points, and bodies at the points of the model around them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import eqsat_opt
from eqsat_opt.cli.options import shape_sets
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price
from eqsat_opt.report.text import rows
from tests.pipeline.test_choice import Costs
from tests.support import model, parse

POOLED = model(
    "(float[N,16,32,32] x) => (float[N,16,16,16] y)",
    "c = Conv(x, w)  y = AveragePool <kernel_shape = [2,2], strides = [2,2]> (c)",
    w=(16, 16, 1, 1),
)


class ByBatch(Costs):
    """The input takes 1,000 us for each image. Pooling first takes the given share of that at each batch size."""

    def __init__(self, shares):
        self.shares = shares

    def price(self, signature):
        batch, *_, side = signature.operands[0].shape
        if signature.op_types != ("Conv",):
            return [Price(0.0 if signature.op_types == ("AveragePool",) else 1e6)]
        return [Price(1000 * batch * (1 if side == 32 else self.shares[batch]))]


def at_batches(*batches):
    return [{"x": (batch, 16, 32, 32)} for batch in batches]


@pytest.mark.parametrize(
    ("shares", "last_op"),
    [({1: 0.2, 64: 0.9}, "Conv"), ({1: 0.2, 64: 1.1}, "AveragePool"), ({1: 1.1, 64: 0.2}, "AveragePool")],
)
def test_the_result_is_slower_at_no_point(shares, last_op):
    result = eqsat_opt.optimize(POOLED, cost_model=ByBatch(shares), input_shapes=at_batches(*shares))
    assert result.to_proto().graph.node[-1].op_type == last_op


def test_the_report_gives_each_point_and_the_mean():
    report = eqsat_opt.optimize(POOLED, cost_model=ByBatch({1: 0.25, 4: 1}), input_shapes=at_batches(1, 4)).report
    assert [(point.shapes["x"][0], point.guessed, point.predicted.after_micros) for point in report.points] == [
        (1, False, 250),
        (4, False, 4000),
    ]
    assert report.predicted.before_micros / report.predicted.after_micros == pytest.approx(2)
    assert [label for label, _ in rows(report)].count("Point") == 2


def test_naming_an_input_again_starts_a_point():
    assert shape_sets(["a=1", "b=2", "a=3", "b=4", "b=5"]) == [
        {"a": (1,), "b": (2,)},
        {"a": (3,), "b": (4,)},
        {"b": (5,)},
    ]


def test_a_table_holds_the_points_beside_a_model_and_the_guessed_ones(tmp_path):
    onnx.save(model("(float[N,8] x) => (float[N,8] y)", "y = Tanh(x)"), path := Path(tmp_path, "m.onnx"))
    np.savez(data := tmp_path / "m.odd.npz", x=np.ones((77, 8), np.float32))
    table = eqsat_opt.profile(path, threads=1)
    for given in (data, None):
        assert eqsat_opt.optimize(path, cost_table=table, input_data=given).report.predicted.estimated_share == 0


class OnlyTanh:
    """Remembers the sizes that it was asked about."""

    def __init__(self):
        self.rows = set()

    def prices(self, signatures):
        self.rows |= {each.operands[0].shape[0] for each in signatures if each.op_types == ("Tanh",)}
        return {
            each: () if each.crossing else [Price(formula(each) * ("Tanh" in each.op_types))] for each in signatures
        }


def test_a_branch_is_tuned_and_priced_at_the_points_that_take_it():
    before = model(
        "(bool c, float[N,64] x) => (float[N,64] y)",
        """y = If(c) <then_branch = t () => (float[N,64] a) { a = Tanh(x) },
                      else_branch = e () => (float[N,64] b) { b = Neg(x) }>""",
    )
    data = [{"c": np.array(c), "x": np.ones((n, 64), np.float32)} for c, n in ((True, 700), (False, 9))]
    report = eqsat_opt.optimize(before, cost_model=(costs := OnlyTanh()), input_data=data).report
    alone = model("(float[700,64] x) => (float[700,64] y)", "y = Tanh(x)")
    assert costs.rows == {700}
    assert [point.predicted.before_micros for point in report.points] == [
        eqsat_opt.predict(alone, target="portable"),
        0,
    ]


def test_a_loop_costs_its_body_each_time_round():
    before = model(
        "(int64 n, float[300,64] x) => (float[300,64] y)",
        """y = Loop(n, "", x) <body = b (int64 i, bool go, float[300,64] s) => (bool again, float[300,64] t)
               { again = Identity(go)  t = Tanh(s) }>""",
    )
    x = np.ones((300, 64), np.float32)
    once, often = (
        eqsat_opt.predict(before, cost_model=OnlyTanh(), input_data={"n": np.array(n), "x": x}) for n in (1, 7)
    )
    assert often == pytest.approx(7 * once) != 0


def test_each_call_of_a_function_is_priced():
    def calling(body):
        return parse(f"""<ir_version: 8, opset_import: ["": 17, "own": 1]> g (float[300,64] x) => (float[300,64] y)
            {{ {body} }} <domain: "own", opset_import: ["": 17]> f (a) => (b) {{ b = Tanh(a) }}""")

    once, twice = (
        eqsat_opt.predict(calling(b), target="portable") for b in ("y = own.f(x)", "t = own.f(x) y = own.f(t)")
    )
    assert twice == pytest.approx(2 * once)
    assert once > eqsat_opt.predict(calling("y = Tanh(x)"), target="portable")
