"""This machine."""

import functools
import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs
import psutil


def physical_cores() -> int:
    return psutil.cpu_count(logical=False) or os.cpu_count() or 1


def cache_folder() -> Path:
    return Path(os.environ.get("EQSAT_OPT_CACHE") or platformdirs.user_cache_dir("eqsat-opt"))


def memory_bytes() -> int:
    return int(psutil.virtual_memory().total)


@functools.cache
def processor() -> str:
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
