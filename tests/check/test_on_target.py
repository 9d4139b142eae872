import numpy as np
import onnx
import onnxruntime as ort
import pytest

from eqsat_opt.check.blame import splice
from eqsat_opt.check.compare import check
from eqsat_opt.check.points import operating_points
from eqsat_opt.check.regions import regions
from eqsat_opt.runtimes.reference import run
from eqsat_opt.runtimes.runtime import Runtime, Timed
from eqsat_opt.runtimes.target import Target
from tests.check.test_check import SQUARE, faults
from tests.model.texts import noise, parse

OLD = "a = Add(x, x) b = Mul(a, a) c = Neg(b) d = Add(c, c) y = Sub(d, x)"
NEW = "a = Sum(x, x) b = Pow(a, two) c = Mul(b, minus) d = Sum(c, c) n = Neg(x) y = Add(d, n)"
WEIGHTS = {"two": np.float32(2), "minus": np.float32(-1)}


class Flawed(Runtime):
    """It has a flaw that depends on the ops of the model."""

    def __init__(self, flaw, precision="float32"):
        self.flaw, self.precision = flaw, precision

    def load(self, path, target):
        session, ops = ort.InferenceSession(path), {node.op_type for node in onnx.load(path).graph.node}
        return lambda feeds: self.flaw(ops, session.run(None, feeds)[0])


def on(flaw, precision="float32"):
    before, after = (parse(f"{SQUARE} {{ {body} }}", **WEIGHTS) for body in (OLD, NEW))
    return check(before, after, operating_points(before), target=Target(runtime=Flawed(flaw, precision)))


def refuse_pow(ops, y):
    if "Pow" in ops:
        raise RuntimeError("no kernel")
    return [y]


@pytest.mark.parametrize(
    ("flaw", "blamed"),
    [
        (lambda ops, y: [y], []),
        (lambda ops, y: Timed(5), []),
        (lambda ops, y: [-y], []),
        (refuse_pow, ["b"]),
        (lambda ops, y: [-y if "Pow" in ops else y], ["b"]),
        (lambda ops, y: [-y if "Sum" in ops else y], ["a", "d"]),
        (lambda ops, y: [-y if {"Sum", "Pow"} & ops else y], ["a", "d", "b"]),
        (lambda ops, y: [-y if {"Sum", "Pow"} <= ops else y], ["b"]),
    ],
)
def test_a_runtimes_flaw_costs_the_regions_that_meet_it(flaw, blamed):
    assert [outputs[0] for outputs, _ in faults(on(flaw))] == blamed


@pytest.mark.parametrize(("times", "blamed"), [(1.5, []), (5, [(("b",), "y")])])
def test_the_result_may_round_about_as_coarsely_as_the_input(times, blamed):
    def round_off(ops, y):
        return [y * (1 + 4e-3 * (times if "Pow" in ops else 1) * noise(64, 64))]

    assert faults(on(round_off, "bfloat16")) == blamed


def test_the_result_must_load_with_optimizations_on(monkeypatch):
    load = Target.load

    def refusing(target, source):
        if isinstance(source, bytes) and b"Pow" in source:
            raise RuntimeError("a fusion failed")
        return load(target, source)

    monkeypatch.setattr(Target, "load", refusing)
    before, after = (parse(f"{SQUARE} {{ {body} }}", **WEIGHTS) for body in (OLD, NEW))
    result = check(before, after, operating_points(before))
    assert faults(result) == [(("b",), None)]
    assert "optimizations on" in result.failures[0].message


def test_a_splice_takes_back_nodes_and_constants():
    before = parse(SQUARE + "{ a = Neg(w) b = Add(x, a) y = Mul(b, v) }", w=noise(64), v=np.float32(2))
    after = parse(SQUARE + "{ b = Add(x, a) y = Mul(b, v) }", a=noise(64), v=np.float32(3))
    found = {region.outputs[0]: region for region in regions(before, after)}
    x, w = noise(64, 64), noise(64)
    for undone, y in [("", (x + w) * 3), ("a", (x - w) * 3), ("v", (x + w) * 2), ("av", (x - w) * 2)]:
        np.testing.assert_array_equal(run(splice(before, after, [found[name] for name in undone]), {"x": x}), [y])
