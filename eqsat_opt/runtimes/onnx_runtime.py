"""ONNX Runtime, with any of its execution providers."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime as ort

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import host, providers
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.runtime import Runtime, Session

if TYPE_CHECKING:
    from eqsat_opt.runtimes.target import Target

_FATAL = 4


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def load(self, path: Path, target: "Target") -> Session:
        return Session(functools.partial(open_session(target, path, _stop_spinning).run, None))

    def device(self, name: str) -> str:
        providers.full_name(name)
        return providers.short_name(name)

    def identity(self, target: "Target") -> Identity:
        provider, hardware = providers.full_name(target.name), host.processor()
        if target.name != "cpu":
            devices = [providers.describe(entry.device) for entry in providers.devices_of(provider)]
            hardware = ", ".join([*devices[:1], f"host {hardware}"])
        threads = target.threads or int(os.environ.get("ORT_INTRA_OP_NUM_THREADS") or 0) or host.physical_cores()
        return Identity(hardware, f"{self.name} {ort.__version__}", provider, threads, dict(target.options))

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


def open_session(
    target: "Target", model: bytes | str | Path, configure: Callable[[ort.SessionOptions], None] | None = None
) -> ort.InferenceSession:
    """A quiet session with the runtime's own optimizations on. `configure` may change its options first."""
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = target.threads or 0
    settings.log_severity_level = _FATAL
    if configure:
        configure(settings)
    provider, listed = providers.full_name(target.name), None
    if device := providers.plugin_device(target.name):
        settings.add_provider_for_devices([device], dict(target.options))
    else:
        listed = [(provider, dict(target.options))]
    session = ort.InferenceSession(model, settings, providers=listed, enable_fallback=False)
    if provider not in session.get_providers():
        raise EqsatError(f"target {target.name!r} is installed but did not start: check its driver and libraries")
    return session


def _stop_spinning(options: ort.SessionOptions) -> None:
    """Idle workers otherwise spin on after a run, on the cores that the next session needs."""
    options.add_session_config_entry("session.force_spinning_stop", "1")
