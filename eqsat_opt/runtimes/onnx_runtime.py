"""ONNX Runtime, with any of its execution providers."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import host, nvidia, providers
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.runtime import Runtime, Session
from eqsat_opt.runtimes.sampler import Timer, stopwatch

if TYPE_CHECKING:
    from eqsat_opt.runtimes.target import Target

_FATAL = 4
_OUTPUT_MEMORY = {"cuda": "cuda", "tensorrt": "cuda", "dml": "dml"}
"""These providers can wait for their device. Others finish only when an output is fetched."""


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def load(self, path: Path, target: "Target") -> Session:
        try:
            session = open_session(target, path, _stop_spinning)
        except Exception as error:  # The file is often a scratch copy, whose name would tell the user nothing.
            error.args = (str(error).replace(f"Load model from {path} failed:", ""),)
            raise
        if target.name == "cpu":
            return Session(functools.partial(session.run, None))
        return _DeviceSession(session, target)

    def device(self, name: str) -> str:
        providers.full_name(name)
        return providers.short_name(name)

    def identity(self, target: "Target") -> Identity:
        options, hardware, precision = dict(target.options), host.processor(), "float32"
        if target.name in providers.NVIDIA:
            card = nvidia.card(providers.device_id(options))
            hardware = f"{card.name}, driver {card.driver}, host {hardware}"
            precision = nvidia.precision(options, card.has_tf32)
        elif target.name != "cpu":
            entry = providers.listed_device(target.name, options)
            hardware = f"{providers.describe(entry)}, host {hardware}" if entry else f"host {hardware}"
        threads = target.threads or int(os.environ.get("ORT_INTRA_OP_NUM_THREADS") or 0) or host.physical_cores()
        provider = providers.full_name(target.name)
        return Identity(hardware, f"{self.name} {ort.__version__}", provider, threads, options, precision)

    def memory_bytes(self, target: "Target") -> int:
        return min(host.memory_bytes(), providers.memory_bytes(target.name, dict(target.options)) or 2**63)

    def save_cleaned(self, source: bytes | str | Path, path: Path) -> bool:
        """These passes run before any provider sees the graph."""
        options = ort.SessionOptions()
        options.log_severity_level = _FATAL
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        options.add_session_config_entry("session.disable_prepacking", "1")
        ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        return True


class _DeviceSession(Session):
    """Tensors stay on the device while it is timed. Graph capture needs that too, as it replays fixed addresses."""

    def __init__(self, session: ort.InferenceSession, target: "Target") -> None:
        super().__init__(functools.partial(session.run, None))
        self._session = session
        self._memory = _OUTPUT_MEMORY.get(target.name, "cpu")
        self._device_id = providers.device_id(dict(target.options)) if self._memory == "cuda" else 0

    def timer(self, feeds: Mapping[str, Any]) -> Timer:
        ports = [*self._session.get_inputs(), *self._session.get_outputs()]
        if any(not port.type.startswith("tensor") or "string" in port.type for port in ports):
            return super().timer(feeds)  # Only tensors of numbers can be bound.
        binding = self._session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, np.asarray(array, order="C"))  # It is copied to the device now, once.
        for output in self._session.get_outputs():
            binding.bind_output(output.name, self._memory, self._device_id)
        binding.synchronize_inputs()

        def run() -> None:
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return lambda: stopwatch(run)[0]


def open_session(
    target: "Target", model: bytes | str | Path, configure: Callable[[ort.SessionOptions], None] | None = None
) -> ort.InferenceSession:
    """A quiet session with the runtime's own optimizations on. `configure` may change its options first."""
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = target.threads or 0
    settings.log_severity_level = _FATAL
    if configure:
        configure(settings)
    complaints = providers.load_libraries(target.name)
    listed = providers.register(target.name, dict(target.options), settings)
    session = ort.InferenceSession(model, settings, providers=listed, enable_fallback=False)
    if providers.full_name(target.name) not in session.get_providers():
        cause = complaints or "check its driver and libraries"
        raise EqsatError(f"target {target.name!r} is installed but did not start: {cause}")
    return session


def _stop_spinning(options: ort.SessionOptions) -> None:
    """Idle workers otherwise spin on after a run, on the cores that the next session needs."""
    options.add_session_config_entry("session.force_spinning_stop", "1")
