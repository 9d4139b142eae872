import onnx
import onnx_ir as ir
import pytest

import eqsat_opt
from eqsat_opt import EqsatError
from eqsat_opt.extend import CostTable, Op, rule
from eqsat_opt.report.text import rows
from tests.support import assert_equivalent, op_counts
from tests.workbench.samples import EXAMPLE, dearer, example, model_of

SANDWICH = "t = Transpose <perm = [1,0]> ({x})\n r = Relu (t)\n {y} = Transpose <perm = [1,0]> (r)"


@rule(Op("Relu"))
def relu_is_nothing(relu):
    """Relu(x) = x"""
    return relu.x


@pytest.mark.parametrize("source", [EXAMPLE, str(EXAMPLE), example(), ir.from_proto(example())], ids=type)
def test_any_source_gives_a_model_and_its_report(source):
    model, report = eqsat_opt.optimize(source, target="portable")
    assert op_counts(ir.to_proto(model)) == report.ops_after
    assert_equivalent(example(), ir.to_proto(model))
    if not isinstance(source, str | type(EXAMPLE)):
        assert op_counts(source if isinstance(source, onnx.ModelProto) else ir.to_proto(source)) == report.ops_before


def test_predict_gives_the_figures_of_the_report():
    result = eqsat_opt.optimize(EXAMPLE, target="portable")
    assert eqsat_opt.predict(EXAMPLE, target="portable") == result.report.predicted.before_micros
    assert eqsat_opt.predict(result.model, target="portable") == pytest.approx(result.report.predicted.after_micros)


def test_two_tables_give_two_graphs(table):
    def pooled_channels(slow):
        def is_slow(signature):
            return any(step.op_type == "AveragePool" and step.outputs[0].shape[1] in slow for step in signature.steps)

        after = eqsat_opt.optimize(EXAMPLE, cost_table=dearer(CostTable.load(table), is_slow)).to_proto()
        assert_equivalent(example(), after)
        shapes = {v.name: v.type.tensor_type.shape for v in onnx.shape_inference.infer_shapes(after).graph.value_info}
        return [shapes[node.output[0]].dim[1].dim_value for node in after.graph.node if node.op_type == "AveragePool"]

    assert pooled_channels(slow=set(range(65)) - {4}) == [4]
    assert pooled_channels(slow=set(range(65)) - {8}) == [8]


def test_an_unsound_rule_is_named_and_left_out():
    result = eqsat_opt.optimize(EXAMPLE, target="portable", extra_rules=[relu_is_nothing])
    assert ("Note", "rule relu-is-nothing failed the check and was left out") in rows(result.report)
    assert "relu-is-nothing" not in result.report.rules
    assert result.report.ops_after["Transpose"] == 1
    assert_equivalent(example(), result.to_proto())


def test_check_rule_refuses_an_unsound_rule_and_one_that_never_fires():
    with pytest.raises(EqsatError, match="relu-is-nothing changes the result of Relu"):
        eqsat_opt.check_rule(relu_is_nothing, EXAMPLE)
    with pytest.raises(EqsatError, match="found nothing"):
        eqsat_opt.check_rule(relu_is_nothing, model_of("g (float[2] x) => (float[2] y) { y = Abs (x) }"))


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_a_model_that_cannot_be_run_is_checked_by_region(target):
    body = SANDWICH.format(x="a", y="y")
    model = model_of(f"g (float[2,3] x) => (float[2,3] y) <float[2,3] a> {{ a = local.Mystery (x)\n {body} }}")
    report = eqsat_opt.optimize(model, target=target).report
    assert report.ops_after == {"Mystery": 1, "Relu": 1}
    assert (report.check.regions, report.check.whole_model) == (1, False)
    assert "whole outputs could not be compared" in dict(rows(report))["Check"]


BODIES = {
    "If": f"""g (float[2,3] x, bool c) => (float[2,3] y) {{ y = If (c) <
        then_branch = yes () => (float[2,3] p) {{ {SANDWICH.format(x="x", y="p")} }},
        else_branch = no () => (float[2,3] q) {{ q = Neg (x) }} > }}""",
    "Loop": f"""g (float[2,3] x) => (float[2,3] y) <int64 n = {{3}}, bool on = {{1}}> {{ y = Loop (n, on, x) <
        body = step (int64 i, bool go, float[2,3] s) => (bool more, float[2,3] p) {{
            more = Identity (go)\n {SANDWICH.format(x="s", y="p")} }} > }}""",
    "Scan": f"""g (float[4,2,3] x) => (float[4,2,3] y) {{ y = Scan (x) <num_scan_inputs = 1,
        body = step (float[2,3] s) => (float[2,3] p) {{ {SANDWICH.format(x="s", y="p")} }} > }}""",
    "function": f"""g (float[2,3] x) => (float[2,3] y) {{ y = local.Sandwich (x) }}
        <domain: "local", opset_import: ["" : 17]> Sandwich (s) => (p) {{ {SANDWICH.format(x="s", y="p")} }}""",
}


@pytest.mark.parametrize("kind", BODIES)
def test_bodies_are_optimized(kind):
    before = model_of(BODIES[kind])
    result = eqsat_opt.optimize(before, target="portable")
    assert "Transpose" not in onnx.printer.to_text(result.to_proto())
    assert result.report.ops_before["Transpose"] == 2
    assert "commute" in result.report.rules
    assert_equivalent(before, result.to_proto())
