"""The race, with a clock that says what each test needs."""

import numpy as np
import onnx
import pytest

import eqsat_opt
from eqsat_opt.costs.portable import PortableCosts
from eqsat_opt.pipeline import race
from eqsat_opt.pipeline.prices import Prices
from eqsat_opt.runtimes.target import Target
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


def timings(times):
    return [Timing(Estimate(*[each] * 3), Estimate(*[times[0] / each] * 3)) for each in times]


@pytest.fixture
def optimize_with_clock(monkeypatch):
    def optimize(micros):
        def time_points(sources, *_, **__):
            times = [micros(onnx.load_from_string(source)) for source in sources]
            return [timings(times)]

        monkeypatch.setattr(race, "time_points", time_points)
        monkeypatch.setattr(Prices, "of", lambda _: Prices(PortableCosts(), "a formula", Target()))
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

    def time_points(sources, target, feeds, **_):
        protos = list(map(onnx.load_from_string, sources))
        weights_loaded.extend(len(proto.graph.initializer) for proto in protos)
        np.testing.assert_allclose(*(target.load(each).run(feeds[0]) for each in sources[:2]), atol=1e-4)
        times = [1000 + sum({"x": -300, "y": 400}[name] for name in rewritten(proto)) for proto in protos]
        return [timings(times)]

    monkeypatch.setattr(race, "time_points", time_points)
    monkeypatch.setattr(Target, "memory_bytes", lambda _: 16 * 20_000)
    monkeypatch.setattr(Prices, "of", lambda _: Prices(PortableCosts(), "a formula", Target()))
    result = eqsat_opt.optimize(before)
    assert_equivalent(before, result.to_proto())
    assert rewritten(result.to_proto()) == {"x"}
    assert (result.report.measured.before_micros, result.report.measured.after_micros) == (2000, 1700)
    assert max(weights_loaded) == 1


def test_a_gain_at_one_point_does_not_excuse_a_loss_at_another(monkeypatch):
    before = model(
        "(float[N,64,64,64] a, float[1,48,64,64] b) => (float[N,64,32,32] x, float[1,48,32,32] y)",
        f"p = Conv(a, v)  x = {POOL} (p)  q = Conv(b, w)  y = {POOL} (q)",
        v=(64, 64, 1, 1),
        w=(48, 48, 1, 1),
    )
    effects = {1: {"x": -100, "y": -600}, 8: {"x": -50, "y": 150}}

    def time_points(sources, target, points, **_):
        names = [rewritten(onnx.load_from_string(source)) for source in sources]
        return [timings([1000 + sum(map(effects[len(feeds["a"])].get, each)) for each in names]) for feeds in points]

    monkeypatch.setattr(race, "time_points", time_points)
    monkeypatch.setattr(Prices, "of", lambda _: Prices(PortableCosts(), "a formula", Target()))
    result = eqsat_opt.optimize(before, input_shapes=[{"a": (n, 64, 64, 64)} for n in effects])
    assert rewritten(result.to_proto()) == {"x"}
    assert [point.measured.after_micros for point in result.report.points] == [900, 950]


def test_a_result_that_the_target_cannot_run_is_not_written(optimize_with_clock):
    result = optimize_with_clock(lambda proto: 1000 // op_counts(proto)["Transpose"])
    assert op_counts(result.to_proto()) == op_counts(BEFORE)
    assert "runs the input but not the result" in result.report.notes[0]
