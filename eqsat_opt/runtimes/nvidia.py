"""The card that CUDA and TensorRT run on. ONNX Runtime doesn't list it, so the driver is asked."""

import ctypes
import functools
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from eqsat_opt.errors import EqsatError

_DRIVER, _NVML = ("nvcuda.dll", "nvml.dll") if sys.platform == "win32" else ("libcuda.so.1", "libnvidia-ml.so.1")
_COMPUTE_CAPABILITY_MAJOR = 75
_FIRST_WITH_TF32 = 8
_ON = ("1", "true")


class Card(NamedTuple):
    name: str
    driver: str
    memory_bytes: int
    has_tf32: bool


@functools.cache
def card(device_id: int) -> Card:
    """Numbered as CUDA does, which `nvidia-smi` doesn't: by speed, among `CUDA_VISIBLE_DEVICES`."""
    try:
        cuda = ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise EqsatError(f"no NVIDIA driver is installed: {error}") from error

    def call(function: str, *arguments: object) -> None:
        if status := getattr(cuda, function)(*arguments):
            text = ctypes.c_char_p()
            cuda.cuGetErrorString(status, ctypes.pointer(text))
            raise EqsatError(f"CUDA device {device_id} is not available: {(text.value or b'').decode() or status}")

    device, major, version, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.pointer(device), device_id)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceTotalMem_v2", ctypes.pointer(memory), device)
    call("cuDeviceGetAttribute", ctypes.pointer(major), _COMPUTE_CAPABILITY_MAJOR, device)
    call("cuDriverGetVersion", ctypes.pointer(version))
    driver = f"{_release()} for CUDA {version.value // 1000}.{version.value % 1000 // 10}".strip()
    return Card(name.value.decode(), driver, memory.value, major.value >= _FIRST_WITH_TF32)


def precision(options: Mapping[str, str], has_tf32: bool = True) -> str:
    """Both providers multiply in TF32 unless they are told otherwise."""
    if options.get("trt_bf16_enable", "").lower() in _ON:
        return "bfloat16"
    if options.get("trt_fp16_enable", "").lower() in _ON:
        return "float16"
    is_allowed = options.get("use_tf32", "1").lower() in _ON and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return "tf32" if has_tf32 and is_allowed else "float32"


def _release() -> str:
    text = ctypes.create_string_buffer(80)
    with suppress(OSError):  # Embedded boards lack this library.
        nvml = ctypes.CDLL(_NVML)
        nvml.nvmlInit_v2()
        nvml.nvmlSystemGetDriverVersion(text, len(text))
        nvml.nvmlShutdown()
    return text.value.decode()
