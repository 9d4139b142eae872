"""How prices become a choice: fused groups, the runtime's own layout, doubt, and the room for weights."""

import numpy as np
import pytest

import eqsat_opt
from eqsat_opt.costs.portable import formula
from eqsat_opt.costs.signature import Price
from eqsat_opt.costs.table import CostTable
from eqsat_opt.pipeline import choice
from eqsat_opt.pipeline.job import Job
from eqsat_opt.pipeline.prediction import plan_as_written
from eqsat_opt.report.spending import time_by_op
from eqsat_opt.runtimes.identity import SOFTWARE_ADAPTER, Identity
from eqsat_opt.settings import Settings
from tests.support import assert_equivalent, model, op_counts


def optimized(before, costs, **settings):
    after = eqsat_opt.optimize(before, cost_model=costs, **settings).to_proto()
    assert_equivalent(before, after)
    return after


class Costs:
    """The portable formula, with `price` to overrule it."""

    def prices(self, signatures):
        return {each: self.price(each) if not each.crossing else self.crossing(each) for each in signatures}

    def price(self, signature):
        return [Price(formula(signature))]

    def crossing(self, signature):
        return []


POOLED = model(
    "(float[1,16,32,32] x) => (float[1,16,16,16] y)",
    "c = Conv(x, w)  y = AveragePool <kernel_shape = [2,2], strides = [2,2]> (c)",
    w=(16, 16, 1, 1),
)


@pytest.mark.parametrize(("spread", "last_op"), [(0.0, "Conv"), (10.0, "AveragePool")])
def test_a_gain_must_clear_its_uncertainty(spread, last_op):
    class Doubtful(Costs):
        def price(self, signature):
            return [Price(formula(signature), spread * formula(signature))]

    assert optimized(POOLED, Doubtful()).graph.node[-1].op_type == last_op


def test_a_signature_that_the_target_rejects_is_not_chosen():
    class NoSmallConv(Costs):
        def price(self, signature):
            is_small = "Conv" in signature.op_types and signature.operands[0].shape[-1] == 16
            return [] if is_small else super().price(signature)

    assert optimized(POOLED, NoSmallConv(), disable_rules=["convolution"]).graph.node[-1].op_type == "AveragePool"


@pytest.mark.parametrize(
    ("fuses", "order"), [(False, ["Conv", "Transpose", "Relu"]), (True, ["Conv", "Relu", "Transpose"])]
)
def test_an_op_moves_to_where_the_runtime_fuses_it(fuses, order):
    class Fusing(Costs):
        def fused(self, chains):
            return [chain for chain in chains if fuses and chain.op_types == ("Conv", "Relu")]

        def price(self, signature):
            return super().price(signature.alone(signature.steps[0]) if signature.op_types[0] == "Conv" else signature)

    before = model(
        "(float[1,8,32,32] x) => (float[1,30,30,8] y)",
        "c = Conv(x, w)  t = Transpose <perm = [0,2,3,1]> (c)  y = Relu(t)",
        w=(8, 8, 3, 3),
    )
    assert [node.op_type for node in optimized(before, Fusing()).graph.node] == order


@pytest.mark.parametrize(("absorbs", "transposes"), [(False, 2), (True, 4)])
def test_transposes_are_added_where_the_runtimes_own_layout_absorbs_them(absorbs, transposes):
    class ChannelsLast(Costs):
        def price(self, signature):
            is_conv = signature.op_types == ("Conv",)
            return [Price(formula(signature), 0, (0,) * is_conv, is_conv)]

        def crossing(self, signature):
            absorbed = {"enter": (0, 3, 1, 2), "leave": (0, 2, 3, 1)}[signature.crossing]
            is_free = absorbs and signature.steps[0].attributes == (("perm", absorbed),)
            return [Price(0.0 if is_free else 100.0 + formula(signature._replace(crossing=None)))]

    before = model(
        "(float[1,18,18,8] x) => (float[1,30,30,8] y)",
        """t = Transpose <perm = [0,3,1,2]> (x)  a = Conv(t, w)  up = Resize <mode = "linear"> (a, "", scales)
           b = Conv(up, w)  y = Transpose <perm = [0,2,3,1]> (b)""",
        w=(8, 8, 3, 3),
        scales=np.array([1, 1, 2, 2], np.float32),
    )
    after = optimized(before, ChannelsLast())
    assert op_counts(after)["Transpose"] == transposes
    job = Job.open(after, Settings(cost_model=ChannelsLast()))
    spent = time_by_op(plan_as_written(job, job.simplified(job.baseline)))
    assert ("Transpose" in spent) != absorbs


@pytest.mark.parametrize(("max_growth", "scalings"), [(0.25, 1), (1.5, 0)])
def test_weights_grow_only_as_far_as_allowed(max_growth, scalings):
    """Folding the scale needs a second copy of the shared weights."""
    before = model(
        "(float[64,256] x) => (float[64,256] y)",
        "a = MatMul(x, w)  r = Tanh(a)  b = MatMul(r, w)  y = Mul(b, s)",
        w=(256, 256),
        s=(256,),
    )
    after = eqsat_opt.optimize(before, target="portable", max_growth=max_growth).to_proto()
    assert op_counts(after)["Mul"] == scalings
    assert after.ByteSize() <= (1 + max_growth) * before.ByteSize()


@pytest.mark.parametrize(("fused_micros", "views"), [(15.0, 0), (100.0, 2)])
def test_a_fusion_that_is_slower_than_its_parts_is_avoided(fused_micros, views):
    class SlowFusion(Costs):
        def fused(self, chains):
            return [each for each in chains if len(each.steps) == 2 and len(each.operands[0].shape) == 3]

        def price(self, signature):
            prices = {("Add", "LayerNormalization"): fused_micros, ("Add",): 10.0, ("LayerNormalization",): 10.0}
            return [Price(prices.get(signature.op_types, 1.0))]

    before = model(
        "(float[2,8,16] a, float[2,8,16] b) => (float[2,8,16] y)",
        "s = Add(a, b)  y = LayerNormalization(s, w)",
        w=(16,),
    )
    assert op_counts(optimized(before, SlowFusion()))["Reshape"] == views


@pytest.mark.parametrize("hardware", ["a GPU", SOFTWARE_ADAPTER])
def test_a_software_adapter_judges_layouts_but_not_kernels(hardware):
    table = CostTable(target=Identity(hardware, "onnxruntime 1.32.0", "WebGpuExecutionProvider", 1))
    job = Job.open(model("(float[4] x) => (float[4] y)", "y = Relu(x)"), Settings(cost_table=table))
    names = {rule.name for rule in job.space.rules}
    assert "resize-channels-last" in names
    assert ("winograd-rows" in names) == (hardware == "a GPU")


@pytest.mark.parametrize(("max_memory", "convs"), [(1.5, 0), (3, 1)])
def test_a_result_takes_only_as_much_memory_as_allowed(monkeypatch, max_memory, convs):
    """The runtime keeps a second copy of a Conv's weights, in its own layout."""

    class FastConvs(Costs):
        def price(self, signature):
            is_conv = signature.op_types == ("Conv",)
            return [Price(formula(signature) * (0.1 if is_conv else 1), 0, (0,) * is_conv, is_conv)]

        def crossing(self, signature):
            return [Price(1.0)]

    monkeypatch.setattr(choice, "_FREE_LOADED_BYTES", 0)
    before = model("(float[256,512] x) => (float[256,512] y)", "y = MatMul(x, w)", w=(512, 512))
    result = eqsat_opt.optimize(before, cost_model=FastConvs(), max_memory=max_memory)
    assert result.report.ops_after.get("Conv", 0) == convs
    assert result.report.search.extraction_limit == (None if convs else "memory limit")


def test_transposes_too_small_to_measure_go():
    class Coarse(Costs):
        def price(self, signature):
            return [Price(1.0 if signature.op_types == ("Relu",) else 0.05, 1.0)]

    before = model("(float[2,3] x) => (float[2,3] y)", "t = Transpose(x)  r = Relu(t)  y = Transpose(r)")
    assert op_counts(optimized(before, Coarse())) == {"Relu": 1}


def test_the_lower_portable_cost_wins_a_tie():
    class Flat(Costs):
        def price(self, signature):
            return [Price(100.0)]

    assert optimized(POOLED, Flat()).graph.node[-1].op_type == "Conv"


@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
def test_a_table_for_coarse_arithmetic_buys_no_winograd(precision):
    table = CostTable(target=Identity("a GPU", "onnxruntime 1.32.0", "CUDAExecutionProvider", 1, precision=precision))
    job = Job.open(model("(float[4] x) => (float[4] y)", "y = Relu(x)"), Settings(cost_table=table))
    assert ("winograd-rows" in {rule.name for rule in job.space.rules}) == (precision == "float32")
