"""ONNX Runtime's execution providers, built in or shipped as plugins, and their devices."""

import functools
import importlib
import pkgutil
from contextlib import suppress
from types import ModuleType
from typing import Any

import onnxruntime as ort

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.identity import SOFTWARE_ADAPTER

_SUFFIX = "ExecutionProvider"
_ERROR = 3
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


def short_name(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())


def full_name(name: str) -> str:
    """The runtime's name for a target."""
    if device := plugin_device(name):
        return str(device.ep_name)
    available: dict[str, str] = {short_name(provider): provider for provider in ort.get_available_providers()}
    short = short_name(name)
    if short in available:
        return available[short]
    if short in _PACKAGES:
        raise EqsatError(f"target {name!r} is not available: install {_PACKAGES[short]}")
    if short in map(short_name, ort.get_all_providers()):
        raise EqsatError(f"target {name!r} is not available: install a build of onnxruntime that has this provider")
    installed = ", ".join(sorted({*available, *_plugins()}))
    raise EqsatError(f"unknown target {name!r}: the installed runtime has {installed}")


def plugin_device(name: str) -> Any:
    """The device of a provider that ships as a plugin; None for a built-in or absent one."""
    if short_name(name) == "cpu" or (plugin := _plugins().get(short_name(name))) is None:
        return None
    if not (devices := devices_of(_register(plugin))):
        raise EqsatError(f"target {name!r} found no device: it needs supported hardware, with its driver")
    return devices[0]


@functools.cache
def _plugins() -> dict[str, ModuleType]:
    """The installed ones, by the short names of their providers."""
    found = {}
    for module in (module for module in pkgutil.iter_modules() if module.name.startswith(_PLUGIN_PREFIX)):
        with suppress(ImportError, AttributeError):  # A broken plugin must not stop the others.
            plugin = importlib.import_module(module.name)
            found[short_name(plugin.get_ep_name())] = plugin
    return found


@functools.cache
def _register(plugin: ModuleType) -> str:
    ort.set_default_logger_severity(_ERROR)
    ort.register_execution_provider_library(plugin.__name__, plugin.get_library_path())
    return str(plugin.get_ep_name())


def devices_of(provider: str) -> list[Any]:
    return [entry for entry in ort.get_ep_devices() if entry.ep_name == provider]


def describe(device: Any) -> str:
    if device.type == ort.OrtHardwareDeviceType.CPU:
        return SOFTWARE_ADAPTER
    model = device.metadata.get("Description") or f"{device.vendor_id:04x}:{device.device_id:04x}"
    return f"{device.vendor} {device.type.name} {model}".strip()
