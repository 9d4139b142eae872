from importlib.util import find_spec

import numpy as np
import pytest

import eqsat_opt
from eqsat_opt.costs.compose import ints, op, tensor, then, weight
from eqsat_opt.costs.inspect_open_vino import from_running_means
from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.profiler import profiler_for
from eqsat_opt.costs.table import CostTable
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.target import Target
from tests.costs.samples import ENTER, FOLLOWS, IMAGE, LEAVE, NATIVE, PLAIN, conv, model_of, ways
from tests.costs.test_measured import foreign
from tests.support import model, op_counts

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="the openvino extra is not installed")
FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


@pytest.fixture(scope="module")
def target():
    return Target.parse("CPU", 1, FLOAT32, "openvino")


@pytest.fixture(scope="module")
def profiler(target, tmp_path_factory):
    return profiler_for(Workplace(target, tmp_path_factory.mktemp("openvino")))


def test_a_table_names_the_target_and_its_precision(target):
    identity = target.identity()
    assert (identity.runtime.split()[0], identity.threads, identity.precision) == ("openvino", 1, "float32")
    assert Target.of(identity) == target
    assert Target.parse("cpu", runtime="openvino").identity().threads >= 1


def test_a_bad_device_or_property_is_one_line():
    with pytest.raises(EqsatError, match="OpenVINO finds cpu"):
        Target.parse("abacus", runtime="openvino")
    with pytest.raises(EqsatError, match="BEADS") as caught:
        Target.parse("cpu", 1, {"BEADS": "9"}, "openvino").identity()
    assert "\n" not in str(caught.value)


def test_one_compiled_model_takes_any_size(target):
    session = target.load(model_of(op("Neg", tensor(2, 3))._replace(operands=(tensor(2, 3)._replace(symbolic=(0,)),))))
    for rows in (1, 5):
        feeds = {"t0": np.ones((rows, 3), np.float32)}
        np.testing.assert_array_equal(session.run(feeds), [-feeds["t0"]])
        assert session.timer(feeds)() > 0


def test_layouts(profiler):
    signal = op("Conv", tensor(1, 32, 50), weight(32, 32, 3))
    signatures = [conv(), signal, op("Relu", IMAGE), op("Softmax", IMAGE), ENTER, LEAVE]
    assert [ways(profiler, each) for each in signatures] == [[NATIVE]] * 2 + [[PLAIN, FOLLOWS]] + [[PLAIN]] * 3


def test_fusions(profiler):
    chains = [then(conv(), "Relu", -1), then(op("Tanh", IMAGE), "Exp", -1), then(conv(), "Softmax", -1)]
    assert profiler.fuses([*chains, then(conv(), "Reshape", -1, ints(-1))]) == [True, True, False, False]


def test_probes_share_a_model_and_a_refusal_costs_only_its_own_price(target):
    signatures = [op("Relu", tensor(size)) for size in range(2, 9)]
    signatures.insert(3, unknown := foreign("my.Mystery", [IMAGE], [IMAGE]))
    costs = MeasuredCosts(target)
    assert [each for each, prices in costs.prices(signatures).items() if not prices] == [unknown]
    assert costs.lost == 0


@pytest.mark.parametrize(("times", "expected"), [([90, 3, 3, 3, 3, 3], 3), ([900, 200, 5000, 200, 200], 200)])
def test_runs_are_recovered_from_running_means(times, expected):
    means = [sum(times[:count]) // count for count in range(1, len(times) + 1)]
    assert from_running_means(means).micros == pytest.approx(expected, abs=1.5)


def test_a_saved_table_optimizes_a_dynamic_model(tmp_path):
    before = model(
        "(float[N,8,8,16] x) => (float[N,8,8,16] y)",
        "t = Transpose <perm = [0,3,1,2]> (x)  r = Relu(t)  y = Transpose <perm = [0,2,3,1]> (r)",
    )
    settings = {"input_shapes": {"x": (2, 8, 8, 16)}}
    eqsat_opt.profile(before, runtime="openvino", threads=1, **settings).save(tmp_path / "table.json")
    assert any("[2?,8,8,16]" in text for text in CostTable.load(tmp_path / "table.json").prices)
    after = eqsat_opt.optimize(before, cost_table=tmp_path / "table.json", **settings).to_proto()
    assert op_counts(after) == {"Relu": 1}
