"""The race, with a clock that says what each test needs."""

import numpy as np
import onnx
import pytest

import eqsat_opt
from eqsat_opt.costs.portable import PortableCosts
from eqsat_opt.costs.targets import Target
from eqsat_opt.pipeline import job, race
from eqsat_opt.runtimes.timing import Estimate, Timing
from tests.support import assert_equivalent, model, op_counts

POOL = "AveragePool <kernel_shape = [2,2], strides = [2,2]>"
BEFORE = model(
    "(float[1,64,64,64] a, float[1,48,64,64] b, float[8,9] c)"
    " => (float[1,64,32,32] x, float[1,48,32,32] y, float[8,9] z)",
    f"""p = Conv(a, v)  x = {POOL} (p)  q = Conv(b, w)  y = {POOL} (q)
        t = Transpose(c)  r = Relu(t)  z = Transpose(r)""",
    v=(64, 64, 1, 1),
    w=(48, 48, 1, 1),
)


def rewritten(proto):
    return {node.output[0] for node in proto.graph.node if node.op_type == "Conv"} & {"x", "y"}


@pytest.fixture
def optimize_with_clock(monkeypatch):
    def optimize(micros):
        def time_models(sources, *_, **__):
            times = [micros(onnx.load_from_string(source)) for source in sources]
            return [Timing(Estimate(*[each] * 3), Estimate(*[times[0] / each] * 3)) for each in times]

        monkeypatch.setattr(race, "time_models", time_models)
        monkeypatch.setattr(job.Prices, "of", lambda _: job.Prices(PortableCosts(), "a formula", Target()))
        result = eqsat_opt.optimize(BEFORE)
        assert_equivalent(BEFORE, result.to_proto())
        return result

    return optimize


def test_a_losing_region_is_dropped_and_the_rest_kept(optimize_with_clock):
    effects = {"x": -300, "y": 400}
    result = optimize_with_clock(lambda proto: 1000 + sum(effects[name] for name in rewritten(proto)))
    assert rewritten(result.to_proto()) == {"x"}
    assert result.report.measured.after_micros == 700


def test_needless_transposes_go_even_if_every_rewrite_loses(optimize_with_clock):
    after = optimize_with_clock(lambda proto: 1000 + 200 * len(rewritten(proto))).to_proto()
    assert (rewritten(after), op_counts(after)["Transpose"]) == (set(), 0)


def test_a_tie_goes_to_the_lower_portable_cost(optimize_with_clock):
    after = optimize_with_clock(lambda proto: 1000 + len(rewritten(proto))).to_proto()
    assert rewritten(after) == {"x", "y"}


def test_the_input_stays_if_everything_else_is_slower(optimize_with_clock):
    result = optimize_with_clock(lambda proto: 1000 if op_counts(proto)["Transpose"] else 1200)
    assert op_counts(result.to_proto()) == op_counts(BEFORE)
    assert "the input stays" in result.report.notes[0]


def test_a_model_too_large_for_memory_races_in_parts(monkeypatch):
    """Each part has one Conv. Pooling first makes the first faster and the second slower."""
    before = model(
        "(float[N,64,64,64] a) => (float[N,48,16,16] y)",
        f"p = Conv(a, v)  x = {POOL} (p)  t = Tanh(x)  q = Conv(t, w)  y = {POOL} (q)",
        v=(64, 64, 1, 1),
        w=(48, 64, 1, 1),
    )
    weights_loaded = []

    def time_models(sources, target, feeds, **_):
        protos = list(map(onnx.load_from_string, sources))
        weights_loaded.extend(len(proto.graph.initializer) for proto in protos)
        np.testing.assert_allclose(*(target.session(each).run(None, feeds) for each in sources[:2]), atol=1e-4)
        times = [1000 + sum({"x": -300, "y": 400}[name] for name in rewritten(proto)) for proto in protos]
        return [Timing(Estimate(*[each] * 3), Estimate(*[times[0] / each] * 3)) for each in times]

    monkeypatch.setattr(race, "time_models", time_models)
    monkeypatch.setattr(race, "memory_bytes", lambda: 16 * 20_000)
    monkeypatch.setattr(job.Prices, "of", lambda _: job.Prices(PortableCosts(), "a formula", Target()))
    result = eqsat_opt.optimize(before)
    assert_equivalent(before, result.to_proto())
    assert rewritten(result.to_proto()) == {"x"}
    assert (result.report.measured.before_micros, result.report.measured.after_micros) == (2000, 1700)
    assert max(weights_loaded) == 1
