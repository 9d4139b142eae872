"""ONNX Runtime's execution providers, built in or shipped as plugins, and their devices."""

import functools
import importlib
import io
import pkgutil
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from types import ModuleType
from typing import Any

import onnxruntime as ort

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import host, nvidia
from eqsat_opt.runtimes.identity import SOFTWARE_ADAPTER

NVIDIA = ("cuda", "tensorrt")
_SUFFIX = "ExecutionProvider"
_ERROR = 3
_PLUGIN_PREFIX = "onnxruntime_ep_"
"""How the modules of plugin providers are named. Each has `get_ep_name` and `get_library_path`."""
_PACKAGES = {
    "cuda": "onnxruntime-gpu in place of onnxruntime",
    "dml": "onnxruntime-directml in place of onnxruntime",
    "openvino": "onnxruntime-ep-openvino, or use --runtime openvino",
    "qnn": "onnxruntime-qnn",
    "tensorrt": "onnxruntime-gpu in place of onnxruntime",
    "webgpu": "eqsat-opt[webgpu]",
}
"""Only for the advice: an installed provider works without an entry."""


def short_name(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())


def full_name(name: str) -> str:
    """The runtime's name for a target."""
    if short_name(name) != "cpu" and (plugin := _plugins().get(short_name(name))):
        if not _entries(provider := _register(plugin)):
            raise EqsatError(f"target {name!r} found no device: it needs supported hardware, with its driver")
        return provider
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


def device_id(options: Mapping[str, str]) -> int:
    if not (given := options.get("device_id", "0")).isdecimal():
        raise EqsatError(f"device_id must be a whole number, not {given!r}")
    return int(given)


def listed_device(name: str, options: Mapping[str, str]) -> Any:
    """The entry for the provider's chosen device; None if it lists none."""
    provider, wanted = full_name(name), device_id(options)
    entries = _entries(provider)
    if entries and wanted >= len(entries):
        raise EqsatError(f"target {name!r} has no device {wanted}: it finds {len(entries)}, numbered from 0")
    numbered = (entry for entry in entries if entry.ep_options.get("device_id") == str(wanted))
    return next(numbered, entries[wanted] if entries else None)


def register(name: str, options: Mapping[str, str], settings: ort.SessionOptions) -> list[Any] | None:
    """The `providers` for a session. A plugin is added to its settings instead."""
    provider = full_name(name)
    if name != "cpu" and name in _plugins():
        others = {option: value for option, value in options.items() if option != "device_id"}
        settings.add_provider_for_devices([listed_device(name, options)], others)
        return None
    if name != "tensorrt":
        return [(provider, dict(options))]
    # What TensorRT declines should stay on the card, and its kernels should be tuned only once.
    (folder := host.cache_folder() / "tensorrt").mkdir(parents=True, exist_ok=True)
    cache = {"trt_timing_cache_enable": "True", "trt_timing_cache_path": str(folder)}
    return [(provider, cache | dict(options)), (full_name("cuda"), {"device_id": str(device_id(options))})]


@functools.cache
def load_libraries(name: str) -> str:
    """CUDA's and cuDNN's, which pip installs where the system doesn't look. Gives what the loader complained of."""
    with redirect_stdout(io.StringIO()) as printed:
        if name in NVIDIA:
            ort.preload_dlls()
    return " ".join(printed.getvalue().split())


def memory_bytes(name: str, options: Mapping[str, str]) -> int | None:
    """None if the device has no memory of its own, or doesn't tell."""
    if name in NVIDIA:
        return nvidia.card(device_id(options)).memory_bytes
    entry = None if name == "cpu" else listed_device(name, options)
    facts = entry.device.metadata if entry else {}
    megabytes = facts.get("DxgiVideoMemory", "").removesuffix(" MB")
    return int(megabytes) << 20 if megabytes.isdecimal() and facts.get("Discrete") == "1" else None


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


def _entries(provider: str) -> list[Any]:
    return [entry for entry in ort.get_ep_devices() if entry.ep_name == provider]


def describe(entry: Any) -> str:
    device = entry.device
    if device.type == ort.OrtHardwareDeviceType.CPU and short_name(entry.ep_name) == "webgpu":
        return SOFTWARE_ADAPTER
    model = device.metadata.get("Description") or f"{device.vendor_id:04x}:{device.device_id:04x}"
    facts = {**device.metadata, **entry.ep_metadata}
    drivers = [f"driver {value}" for fact, value in sorted(facts.items()) if "driver" in fact.lower()]
    return ", ".join([f"{device.vendor} {device.type.name} {model}".strip(), *drivers])
