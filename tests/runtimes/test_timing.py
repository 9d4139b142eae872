"""The statistics run on a simulated clock, so nothing here depends on the machine's speed."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np
import onnx
import pytest

from eqsat_opt.runtimes.runtime import Runtime, Timed
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import interleave, time_models, time_points


class Machine:
    def __init__(self) -> None:
        self.now = 0.0
        self.calls: list[str] = []

    def clock(self) -> float:
        return self.now

    def run(self, name: str, durations: Iterable[float]) -> Callable[[], float]:
        remaining = itertools.cycle(durations)

        def call() -> float:
            self.calls.append(name)
            self.now += (seconds := next(remaining))
            return seconds * 1e6

        return call


def test_warm_up_is_not_timed_and_steady_runs_stop_early() -> None:
    machine = Machine()
    runs = [machine.run("a", [9, *[0.02] * 99]), machine.run("b", [0.01])]
    slow, fast = interleave(runs, min_rounds=5, clock=machine.clock)
    assert slow.microseconds.high == pytest.approx(20_000)
    assert (slow.speedup.value, fast.speedup.value) == pytest.approx((1, 2))
    assert "".join(machine.calls) == "aabb" + "ab" * 5


def test_order_rotates() -> None:
    machine = Machine()
    interleave([machine.run(name, [0.01]) for name in "abc"], min_rounds=3, warm_up=0, clock=machine.clock)
    assert "".join(machine.calls) == "bca" + "cab" + "abc"


def test_pairing_cancels_drift() -> None:
    machine = Machine()
    drift = np.linspace(0.01, 0.05, 20)
    _, timing = interleave([machine.run("a", drift * 1.1), machine.run("b", drift)], clock=machine.clock)
    assert (timing.speedup.low, timing.speedup.high) == pytest.approx((1.1, 1.1))
    assert timing.microseconds.high > 1.2 * timing.microseconds.low


@pytest.mark.parametrize(("seconds", "rounds"), [(0, 5), (0.95, 10), (1000, 30)])
def test_a_noisy_run_stops_at_a_limit(seconds: float, rounds: int) -> None:
    machine = Machine()
    run = machine.run("a", [0.08, 0.12])
    interleave([run], min_rounds=5, max_rounds=30, seconds=seconds, warm_up=0, clock=machine.clock)
    assert len(machine.calls) == rounds


def test_intervals_cover_the_truth() -> None:
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        machine = Machine()
        runs = [machine.run(name, rng.lognormal(0, 0.1, 32)) for name in "ab"]
        speedup = interleave(runs, min_rounds=30, max_rounds=30, clock=machine.clock)[1].speedup
        covered += speedup.low <= 1 <= speedup.high
    assert 185 <= covered < 200


@pytest.mark.parametrize("sessions", [1, 3])
def test_models_are_timed_on_a_target(sessions: int) -> None:
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()
    feeds = {"x": np.ones(4, np.float32)}
    first, second = time_models([model, model], Target(threads=2), feeds, sessions=sessions, seconds=0)
    assert first.speedup.value == 1
    assert 0 < second.microseconds.low <= second.microseconds.value <= second.microseconds.high


def test_points_share_their_sessions() -> None:
    loaded = []

    class Remote(Runtime):
        def load(self, path, target):
            loaded.append(path)
            return lambda feeds: Timed(feeds["size"] + len(path.read_bytes()))

    target, points = Target.parse("phone", runtime=Remote()), [{"size": 2}, {"size": 14}]
    timings = time_points([b"long", b"is"], target, points, sessions=2, seconds=0)
    assert [second.speedup.value for _, second in timings] == pytest.approx([6 / 4, 18 / 16])
    assert len(loaded) == 4
    assert not any(path.exists() for path in loaded)
