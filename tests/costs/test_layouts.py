"""What the profiler learns about real providers."""

import os

import numpy as np
import onnx
import pytest

import eqsat_opt
from eqsat_opt.costs.compose import floats, ints, op, scalar, tensor, then, weight
from eqsat_opt.costs.device_clock import DeviceClock
from eqsat_opt.costs.figures import Figure, summarize
from eqsat_opt.costs.host_clock import HostClock, undisturbed
from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.profiler import profiler_for
from eqsat_opt.costs.sessions import Sessions
from eqsat_opt.costs.signature import Operand
from eqsat_opt.costs.targets import Target
from eqsat_opt.runtimes.onnx_runtime import open_session
from tests.costs.samples import ENTER, FOLLOWS, IMAGE, LEAVE, NATIVE, PLAIN, TO_FIRST, TO_LAST, conv, model_of, ways
from tests.support import model, op_counts


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    return profiler_for(Workplace(Target(), tmp_path_factory.mktemp("cpu")))


@pytest.fixture(scope="module")
def blocked(cpu, tmp_path_factory):
    if len(Sessions(Workplace(Target(), tmp_path_factory.mktemp("blocked"))).built(conv())) == 1:
        pytest.skip("ONNX Runtime has no blocked layout on this processor")
    return cpu


@pytest.fixture(scope="module")
def webgpu_target():
    try:
        target = Target.parse("webgpu")
        target.load(model_of(conv()))
    except Exception as error:
        pytest.skip(f"no WebGPU here ({error}); `source .ci/webgpu-driver` installs a software driver")
    return target


@pytest.fixture(scope="module")
def webgpu(webgpu_target, tmp_path_factory):
    return profiler_for(Workplace(webgpu_target, tmp_path_factory.mktemp("webgpu")))


def test_a_slow_run_moves_the_spread_but_not_the_figure():
    assert summarize([100, 100, 900]) == (100, 800)


def test_time_without_the_processor_does_not_count():
    assert undisturbed([100, 300], [1.0, 0.3]).micros == 100
    assert undisturbed([200, 400], [0.5, 0.25]).micros == 100


@pytest.mark.parametrize(
    ("chain", "fuses"),
    [
        (then(conv(), "Relu", -1), True),
        (then(conv(), "Softmax", -1), False),
        (then(conv(), "Reshape", -1, ints(-1)), False),
        (then(op("Sigmoid", IMAGE), "Mul", 0, -1), True),
        (then(op("Sigmoid", IMAGE), "Mul", IMAGE, -1), False),
        (then(op("MatMul", tensor(1, 4, 8), weight(8, 8)), "Add", -1, weight(8)), True),
        (then(op("Transpose", IMAGE, perm=(0, 1, 3, 2)), "MatMul", IMAGE, -1), True),
        (then(op("Pad", IMAGE, ints(0, 0, 1, 1, 0, 0, 1, 1)), "Conv", -1, weight(8, 32, 3, 3)), True),
    ],
    ids=lambda value: "+".join(getattr(value, "op_types", [str(value)])),
)
def test_cpu_fusion(cpu, chain, fuses):
    assert cpu.fuses([chain]) == [fuses]


def test_a_quantized_unit_fuses_with_scales_for_each_channel(cpu):
    def dequantized(chain, values, scales, **attributes):
        return then(chain, "DequantizeLinear", values, scales, scales._replace(dtype=values.dtype), **attributes)

    int8, uint8, int32 = onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.INT32
    scale, zero = scalar(0.03), Operand(uint8, (), True, (120,))
    chain = op("DequantizeLinear", IMAGE._replace(dtype=uint8), scale, zero)
    chain = dequantized(chain, weight(32, 32, 1, 1, dtype=int8), weight(32), axis=0)
    chain = dequantized(chain, weight(32, dtype=int32), weight(32), axis=0)
    assert cpu.fuses([then(then(chain, "Conv", -3, -2, -1), "QuantizeLinear", -1, scale, zero)]) == [True]


def test_casts_that_cancel_between_neighbours_are_not_timed(cpu, monkeypatch):
    timed = []
    monkeypatch.setattr(HostClock, "time", lambda *probe: timed.extend(*probe[-1]) or [Figure(1, 0)])
    cpu.prices([op("Tanh", tensor(8, 64, dtype=onnx.TensorProto.FLOAT16))])
    assert [kernel.op_type for kernel in timed] == ["Tanh"]


def test_a_reshape_costs_the_same_at_any_size(cpu):
    large, small = cpu.prices([op("Reshape", tensor(side, side), ints(-1)) for side in (512, 1)])
    assert large == small


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        (conv(32), [NATIVE]),
        (conv(58), [PLAIN]),
        (conv(3), [((), True, False)]),
        (op("Relu", IMAGE), [PLAIN, FOLLOWS]),
        (op("Softmax", IMAGE), [PLAIN]),
        (op("Concat", IMAGE, IMAGE, axis=1), [PLAIN, ((0, 1), True, True)]),
        (op("Relu", IMAGE._replace(dtype=onnx.TensorProto.FLOAT16)), [PLAIN]),
        (ENTER, [PLAIN]),
        (LEAVE, [PLAIN]),
        (op("Identity", tensor(1, 58, 8, 8))._replace(crossing="enter"), []),
    ],
)
def test_cpu_layout(blocked, signature, expected):
    assert ways(blocked, signature) == expected


def test_a_residual_fuses_when_it_is_in_the_layout(blocked):
    chain = then(then(conv(), "Add", -1, IMAGE), "Relu", -1)
    assert blocked.fuses([chain]) == [True]
    assert ways(blocked, chain) == [((0,), False, False), ((0, 3), True, True)]


def test_webgpu_layout(webgpu):
    assert ways(webgpu, conv(3)) == [NATIVE]
    assert ways(webgpu, op("Elu", IMAGE)) == [PLAIN, FOLLOWS]
    assert ways(webgpu, op("Resize", IMAGE, None, floats(1.0, 1.0, 2.0, 2.0))) == [PLAIN]
    assert ways(webgpu, ENTER) == ways(webgpu, LEAVE) == ways(webgpu, TO_LAST) == [PLAIN]
    assert webgpu.fuses([then(conv(), "Relu", -1), then(conv(), "Softmax", -1)]) == [True, False]


def test_webgpu_absorbs_transposes_to_and_from_channels_last(webgpu):
    absorbed = TO_FIRST._replace(crossing="enter"), TO_LAST._replace(crossing="leave")
    assert [price.micros for (price,) in webgpu.prices(absorbed)] == [0, 0]


def test_webgpu_charges_for_an_op_that_it_hands_back(webgpu, monkeypatch):
    monkeypatch.setattr(DeviceClock, "_round_trip", lambda *_: Figure(1e9, 0))
    kept, handed_back = op("Relu", tensor(4, 4)), op("Det", tensor(4, 4))
    assert [price.micros >= 1e9 for (price,) in webgpu.prices([kept, handed_back])] == [False, True]


def test_webgpu_is_timed_with_its_inputs_bound(webgpu_target):
    session, feeds = webgpu_target.load(model_of(op("Neg", tensor(4)))), {"t0": np.ones(4, np.float32)}
    assert session.timer(feeds)() > 0
    assert session.run(feeds)[0].tolist() == [-1] * 4


def test_a_software_adapter_is_named_as_one(webgpu_target):
    if "lvp" not in os.environ.get("VK_DRIVER_FILES", ""):
        pytest.skip("the adapter may be a real GPU")
    assert "software adapter" in webgpu_target.identity().hardware


def test_webgpu_runs_an_optimized_decoder_without_transposes(webgpu_target, tmp_path):
    before = model(
        "(float[1,64,64,16] x) => (float[1,128,128,16] y)",
        """t = Transpose <perm = [0,3,1,2]> (x)  a = Conv <pads = [0,1,0,1]> (t, w)  up = Resize(a, "", scales)
           b = Conv <pads = [0,1,0,1]> (up, w)  y = Transpose <perm = [0,2,3,1]> (b)""",
        w=(16, 16, 1, 3),
        scales=np.array([1, 1, 2, 2], np.float32),
    )

    def transposes_built(proto):
        path = str(tmp_path / "built.onnx")
        open_session(
            webgpu_target, proto.SerializeToString(), lambda options: setattr(options, "optimized_model_filepath", path)
        )
        return op_counts(onnx.load(path))["Transpose"]

    def runs_kernel(signature, price):
        """Only a crossing that the provider absorbs has no kernel to time, and so no spread either."""
        return not signature.crossing or bool(price.micros or price.spread)

    class Untimed(MeasuredCosts):
        """The provider's real layouts, with one price for every kernel in place of a software driver's noisy times."""

        def prices(self, signatures):
            return {
                signature: [each._replace(micros=100.0 * runs_kernel(signature, each), spread=0) for each in prices]
                for signature, prices in super().prices(signatures).items()
            }

    after = eqsat_opt.optimize(before, cost_model=Untimed(webgpu_target), exact=True).to_proto()
    assert transposes_built(before) > 0
    assert transposes_built(after) == 0
