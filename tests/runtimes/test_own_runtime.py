import threading
from pathlib import Path

import numpy as np
import pytest

import eqsat_opt
from eqsat_opt.costs.compose import op, tensor
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.errors import EqsatError
from eqsat_opt.extend import Runtime, Target, Timed
from tests.support import model, op_counts


class Stopwatch(Runtime):
    def load(self, path, target):
        return lambda feeds: Timed(5.0)


def test_opencv_is_a_target(monkeypatch, tmp_path):
    pytest.importorskip("cv2")
    monkeypatch.setenv("EQSAT_OPT_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    before = model(
        "(float[1,64,64,16] x) => (float[1,64,64,16] y)",
        "t = Transpose <perm = [0,3,1,2]> (x)  r = Relu(t)  y = Transpose <perm = [0,2,3,1]> (r)",
    )
    table = eqsat_opt.profile(before, runtime="own_runtime:OpenCV", threads=1)
    assert table.target.runtime.startswith("own_runtime:OpenCV ")
    assert all(ways for text, ways in table.prices.items() if "Relu" in text)

    after = eqsat_opt.optimize(before, cost_table=table).to_proto()
    assert "Transpose" not in op_counts(after)
    x = np.random.default_rng(0).normal(size=(1, 64, 64, 16)).astype(np.float32)
    session = Target.of(table.target, "own_runtime:OpenCV").load(after.SerializeToString())
    np.testing.assert_array_equal(session.run({"x": x}), [np.maximum(x, 0)])


@pytest.mark.parametrize(
    ("runtime", "cause"),
    [
        ("abacus", "unknown runtime 'abacus'"),
        ("no_such_module:Class", "No module named"),
        ("json:Missing", "Missing"),
        ("json:JSONDecoder", "is not a runtime"),
        ("eqsat_opt.extend:Runtime", "abstract method"),
    ],
)
def test_a_bad_runtime_is_refused(runtime, cause):
    with pytest.raises(EqsatError, match=cause):
        Target.parse("cpu", runtime=runtime)


def test_a_table_does_not_choose_code_to_import():
    with pytest.raises(EqsatError, match="name it with --runtime"):
        Target.of(Target.parse("cpu", runtime=Stopwatch()).identity())


def test_a_runtime_that_cannot_be_pickled_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("EQSAT_OPT_CACHE", str(tmp_path))
    runtime = Stopwatch()
    runtime.lock = threading.Lock()
    with pytest.raises(EqsatError, match="can't be pickled"):
        MeasuredCosts(Target.parse("cpu", runtime=runtime)).prices([op("Relu", tensor(8))])
