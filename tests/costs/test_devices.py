"""Profiling on simulated devices, whose kernel times are known. No real clock decides anything here."""

import ctypes
import itertools
import os
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from eqsat_opt.costs import figures, profiler
from eqsat_opt.costs.compose import op, tensor, then, weight
from eqsat_opt.costs.device_clock import DeviceClock
from eqsat_opt.costs.figures import Figure
from eqsat_opt.costs.inspect_onnx_runtime import OnnxRuntimeInspector
from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.measured import MeasuredCosts
from eqsat_opt.costs.opaque_profiler import OpaqueProfiler
from eqsat_opt.costs.sessions import Sessions
from eqsat_opt.costs.table import CostTable
from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import nvidia, providers
from eqsat_opt.runtimes.runtime import Runtime, Timed
from eqsat_opt.runtimes.sampler import sample
from eqsat_opt.runtimes.target import Target
from tests.costs.samples import FORMAT_1

KERNEL_MICROS = {"Neg": 1.0, "Relu": 2.0, "Tanh": 7.0, "Transpose": 60.0, "MatMul": 400.0, "Softmax": 25.0}
LAUNCH, CALL, MICROS_PER_BYTE = 3.0, 40.0, 1e-4


class SimulatedGpu(Sessions):
    """The CPU provider builds the graphs, and a simulation times them."""

    def __init__(self, place):
        super().__init__(place._replace(target=Target()))
        self.random, self.opened = np.random.default_rng(0), 0

    def open(self, *arguments, **options):
        self.opened += 1
        return super().open(*arguments, **options)

    def timers(self, model, *feeds, optimize=True):
        session = self.open(model, optimize=optimize)

        def kernels(graph, given):
            for node in graph.node:
                if node.op_type == "If":
                    chosen = "then_branch" if given[node.input[0]] else "else_branch"
                    yield from kernels(onnx.helper.get_node_attr_value(node, chosen), given)
                else:
                    yield LAUNCH + KERNEL_MICROS.get(node.op_type, 10.0)

        def timer(given):
            transferred = sum(array.nbytes for array in (*given.values(), *session.run(None, given)))
            micros = CALL + MICROS_PER_BYTE * transferred + sum(kernels(model.graph, given))
            return lambda: micros * self.random.lognormal(0, 0.03) + 2000 * (self.random.random() < 0.05)

        return list(map(timer, feeds))


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    place = Workplace(Target("gpu"), tmp_path)
    sessions = SimulatedGpu(place)
    monkeypatch.setattr(profiler, "Sessions", lambda _: sessions)
    monkeypatch.setattr(DeviceClock, "_round_trip", lambda *_: Figure(0, 0))
    monkeypatch.setattr(figures, "sample", lambda *given: sample(*given, clock=itertools.count(0, 1e-4).__next__))
    return place, sessions


def test_a_gpus_times_are_recovered_from_few_sessions(gpu):
    place, sessions = gpu
    signatures = [op(kind, tensor(size, 8)) for kind in ("Relu", "Tanh", "Softmax") for size in (1, 64, 4096)]
    signatures += [op("MatMul", tensor(64, 64), weight(64, 64)), op("Transpose", tensor(2048, 2048), perm=(1, 0))]
    found = profiler.profiler_for(place)
    before = sessions.opened
    prices = [price.micros for (price,) in found.prices(signatures)]
    assert prices == pytest.approx([LAUNCH + KERNEL_MICROS[each.op_types[0]] for each in signatures], rel=0.08)
    assert sessions.opened - before == 2


def test_a_missing_library_is_named_and_not_timed_around(gpu, monkeypatch):
    def fail(*_):
        raise RuntimeError("libcudnn.so.9: cannot open shared object file")

    monkeypatch.setattr(SimulatedGpu, "timers", fail)
    with pytest.raises(RuntimeError, match="libcudnn"):
        profiler.profiler_for(gpu[0])


def test_a_provider_that_hides_its_graph_is_priced_from_timings(gpu, monkeypatch):
    def refuse(*_):
        raise RuntimeError("Unable to serialize model as it contains compiled nodes")

    monkeypatch.setattr(OnnxRuntimeInspector, "_learn", refuse)
    monkeypatch.setattr(providers, "full_name", lambda _: "CPUExecutionProvider")
    assert isinstance(profiler.profiler_for(gpu[0]), OpaqueProfiler)


class Phone(Runtime):
    """It shows nothing but times. Its Convs have their own layout, which Relu keeps, and they take a Relu in."""

    hardware = "a simulated phone"

    def load(self, path, target):
        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        graph, micros, native = model.graph, CALL, set()
        made_by = {name: node for node in graph.node for name in node.output}
        readers = [name for node in graph.node for name in node.input]
        for node in graph.node:
            if node.op_type == "Exp":
                os._exit(1)
            if node.op_type == "Sin":
                raise MemoryError
            if node.op_type not in (*KERNEL_MICROS, "Conv", "Identity", "Slice"):
                raise NotImplementedError(node.op_type)
            source = node.input[0]
            wants_native = node.op_type == "Conv" or (node.op_type in ("Relu", "Identity") and source in native)
            is_tiny = source.endswith("_seed")
            micros += 30.0 * (wants_native != (source in native) and not is_tiny)
            native.update(node.output if wants_native else ())
            follows_conv = source in made_by and made_by[source].op_type == "Conv" and readers.count(source) == 1
            if node.op_type != "Identity" and not (node.op_type == "Relu" and follows_conv):
                micros += LAUNCH + KERNEL_MICROS.get(node.op_type, 100.0 if node.op_type == "Conv" else 1.0)
        noise = np.random.default_rng(len(graph.SerializeToString())).normal(0, 0.1)
        return lambda feeds: Timed(micros + noise + MICROS_PER_BYTE * sum(array.nbytes for array in feeds.values()))


def test_an_opaque_runtimes_times_layout_and_fusions_are_recovered():
    image = tensor(1, 32, 64, 64)
    conv, costs = op("Conv", image, weight(32, 32, 1, 1)), MeasuredCosts(Target.parse("cpu", runtime=Phone()))
    expected = {
        conv: [163, 103],
        op("Relu", image): [5, 5],
        op("Softmax", image): [28, 88],
        op("MatMul", tensor(4096, 64), weight(64, 64)): [403],
        op("Identity", image)._replace(crossing="enter"): None,
        op("Identity", image)._replace(crossing="leave"): None,
    }
    found = {signature: [price.micros for price in prices] for signature, prices in costs.prices(expected).items()}
    *kernels, (enter,), (leave,) = found.values()
    assert kernels == [pytest.approx(micros, abs=1) for micros in expected.values() if micros]
    assert (enter, leave) == pytest.approx((30, 30), abs=1)
    chains = [then(conv, "Relu", -1), then(conv, "Tanh", -1), then(op("Tanh", image), "Relu", -1)]
    assert costs.fused(chains) == chains[:1]


def test_of_an_opaque_runtimes_faults_only_refusals_are_kept():
    signatures = [op(kind, tensor(8)) for kind in ("Exp", "Sin", "Cos", "Tanh")]
    for asked in (4, 2):
        totals = []
        costs = MeasuredCosts(Target.parse("cpu", runtime=Phone()), progress=lambda _, n, seen=totals: seen.append(n))
        assert [bool(prices) for prices in costs.prices(signatures).values()] == [False, False, False, True]
        assert (costs.lost, totals[0]) == (2, asked)


def test_a_runtime_that_cannot_start_tells_why():
    class Unplugged(Runtime):
        def load(self, path, target):
            print("usb: no device", flush=True)
            raise RuntimeError("the phone is not connected")

    with pytest.raises(EqsatError, match="the phone is not connected usb: no device"):
        MeasuredCosts(Target.parse("cpu", runtime=Unplugged)).prices([op("Relu", tensor(8))])


@pytest.fixture
def cuda(monkeypatch):
    """A driver with two cards."""

    def write(place, value):
        (place.contents if hasattr(place, "contents") else place).value = value
        return 0

    driver = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDeviceGet=lambda device, index: write(device, index) if index < 2 else 101,
        cuDeviceGetName=lambda name, _, device: write(name, [b"A100", b"T4"][device.value]),
        cuDeviceTotalMem_v2=lambda memory, _: write(memory, 2**20),
        cuDeviceGetAttribute=lambda major, _, device: write(major, [8, 7][device.value]),
        cuDriverGetVersion=lambda version: write(version, 12040),
        cuGetErrorString=lambda _, text: write(text, b"invalid device ordinal"),
        nvmlInit_v2=lambda: 0,
        nvmlSystemGetDriverVersion=lambda text, _: write(text, b"550.54"),
        nvmlShutdown=lambda: 0,
    )
    monkeypatch.setattr(nvidia, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: driver}))
    monkeypatch.setattr(nvidia, "card", nvidia.card.__wrapped__)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    installed = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(ort, "get_available_providers", lambda: installed)


def test_a_table_names_the_card_its_driver_and_its_precision(cuda):
    first, second = (Target.parse("cuda", options={"device_id": index}).identity() for index in "01")
    assert first.hardware.startswith("A100, driver 550.54 for CUDA 12.4, host ")
    assert second.hardware.startswith("T4, ")
    strict = Target.parse("cuda", options={"use_tf32": "0"}).identity()
    half = Target.parse("tensorrt", options={"trt_fp16_enable": "True"}).identity()
    assert [each.precision for each in (first, second, strict, half)] == ["tf32", "float32", "float32", "float16"]
    assert Target.parse("cuda").memory_bytes() == 2**20
    with pytest.raises(EqsatError, match="device 2 is not available: invalid device ordinal"):
        Target.parse("cuda", options={"device_id": "2"}).identity()


def test_tensorrt_has_cuda_behind_it_and_a_timing_cache(cuda, cache_folder):
    (_, options), behind = providers.register("tensorrt", {"device_id": "1"}, ort.SessionOptions())
    assert behind == ("CUDAExecutionProvider", {"device_id": "1"})
    assert options["trt_timing_cache_path"] == str(cache_folder / "tensorrt")


def test_a_plugins_device_can_be_chosen(monkeypatch):
    def entry(kind, description):
        device = SimpleNamespace(type=kind, vendor="Acme", metadata={"Description": description})
        return SimpleNamespace(ep_name="AcmeExecutionProvider", device=device, ep_options={}, ep_metadata={})

    entries = [entry(ort.OrtHardwareDeviceType.GPU, "G1"), entry(ort.OrtHardwareDeviceType.CPU, "C2")]
    monkeypatch.setattr(ort, "get_ep_devices", lambda: entries)
    monkeypatch.setattr(providers, "full_name", lambda _: "AcmeExecutionProvider")
    assert Target("acme", options=(("device_id", "1"),)).identity().hardware.startswith("Acme CPU C2, host")
    with pytest.raises(EqsatError, match="has no device 2"):
        Target("acme", options=(("device_id", "2"),)).identity()


def test_a_cuda_table_of_format_1_was_measured_in_tf32(cuda, tmp_path):
    (tmp_path / "old.json").write_text(FORMAT_1.read_text().replace("CPUExec", "CUDAExec"))
    assert CostTable.load(tmp_path / "old.json").target.precision == "tf32"
