"""Where a model runs: an ONNX Runtime execution provider, its options and a thread count."""

import functools
import importlib
import os
import pkgutil
import platform
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import onnxruntime as ort

from eqsat_opt.costs.identity import SOFTWARE_ADAPTER, Identity
from eqsat_opt.errors import EqsatError

_SUFFIX = "ExecutionProvider"
_ERROR, _FATAL = 3, 4
_PLUGIN_PREFIX = "onnxruntime_ep_"
"""How the modules of plugin providers are named. Each has `get_ep_name` and `get_library_path`."""
_PACKAGES = {
    "cuda": "onnxruntime-gpu in place of onnxruntime",
    "dml": "onnxruntime-directml in place of onnxruntime",
    "openvino": "onnxruntime-ep-openvino",
    "qnn": "onnxruntime-qnn",
    "tensorrt": "onnxruntime-gpu in place of onnxruntime",
    "webgpu": "eqsat-opt[webgpu]",
}
"""Only for the advice: an installed provider works without an entry."""


@dataclass(frozen=True)
class Target:
    name: str = "cpu"
    """A provider's name, with or without "ExecutionProvider", in any case."""
    threads: int = 1
    options: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, name: str, threads: int = 1, options: Mapping[str, str] | None = None) -> "Target":
        """The target that a user named, if it is available here."""
        if threads < 1:
            raise EqsatError(f"the thread count must be at least 1, not {threads}")
        _provider(name)
        return cls(_short(name), threads, tuple(sorted((options or {}).items())))

    @property
    def provider(self) -> str:
        return _provider(self.name)

    def session(
        self, model: bytes | str | Path, configure: Callable[[ort.SessionOptions], None] | None = None
    ) -> ort.InferenceSession:
        """A quiet session with the runtime's own optimizations on. `configure` may change its options first."""
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = self.threads
        settings.log_severity_level = _FATAL
        if configure:
            configure(settings)
        providers = None
        if device := _plugin_device(self.name):
            settings.add_provider_for_devices([device], dict(self.options))
        else:
            providers = [(self.provider, dict(self.options))]
        session = ort.InferenceSession(model, settings, providers=providers, enable_fallback=False)
        if self.provider not in session.get_providers():
            raise EqsatError(f"target {self.name!r} is installed but did not start: check its driver and libraries")
        return session

    def identity(self) -> Identity:
        hardware = _processor()
        if _short(self.name) != "cpu":
            devices = [_describe(entry.device) for entry in _devices(self.provider)]
            hardware = ", ".join([*devices[:1], f"host {hardware}"])
        return Identity(hardware, f"onnxruntime {ort.__version__}", self.provider, self.threads, dict(self.options))


def _short(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())


def _provider(name: str) -> str:
    """The runtime's name for a target."""
    if device := _plugin_device(name):
        return str(device.ep_name)
    available: dict[str, str] = {_short(provider): provider for provider in ort.get_available_providers()}
    short = _short(name)
    if short in available:
        return available[short]
    if short in _PACKAGES:
        raise EqsatError(f"target {name!r} is not available: install {_PACKAGES[short]}")
    if short in map(_short, ort.get_all_providers()):
        raise EqsatError(f"target {name!r} is not available: install a build of onnxruntime that has this provider")
    installed = ", ".join(sorted({*available, *_plugins()}))
    raise EqsatError(f"unknown target {name!r}: the installed runtime has {installed}")


def _plugin_device(name: str) -> Any:
    """The device of a provider that ships as a plugin; None for a built-in or absent one."""
    if _short(name) == "cpu" or (plugin := _plugins().get(_short(name))) is None:
        return None
    if not (devices := _devices(_register(plugin))):
        raise EqsatError(f"target {name!r} found no device: it needs supported hardware, with its driver")
    return devices[0]


@functools.cache
def _plugins() -> dict[str, ModuleType]:
    """The installed ones, by the short names of their providers."""
    found = {}
    for module in (module for module in pkgutil.iter_modules() if module.name.startswith(_PLUGIN_PREFIX)):
        with suppress(ImportError, AttributeError):  # A broken plugin must not stop the others.
            plugin = importlib.import_module(module.name)
            found[_short(plugin.get_ep_name())] = plugin
    return found


@functools.cache
def _register(plugin: ModuleType) -> str:
    ort.set_default_logger_severity(_ERROR)
    ort.register_execution_provider_library(plugin.__name__, plugin.get_library_path())
    return str(plugin.get_ep_name())


def _devices(provider: str) -> list[Any]:
    return [entry for entry in ort.get_ep_devices() if entry.ep_name == provider]


def _describe(device: Any) -> str:
    if device.type == ort.OrtHardwareDeviceType.CPU:
        return SOFTWARE_ADAPTER
    model = device.metadata.get("Description") or f"{device.vendor_id:04x}:{device.device_id:04x}"
    return f"{device.vendor} {device.type.name} {model}".strip()


@functools.cache
def _processor() -> str:
    name = platform.processor()
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            name = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        else:
            first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
            fields = {
                key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.split("\n"))
            }
            # Virtual machines often give a whole product line one model name.
            numbers = [f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields]
            name = ", ".join([fields.get("model name", platform.machine()), *numbers])
    return f"{name or platform.machine()}, {os.cpu_count()} cores"
