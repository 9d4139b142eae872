"""Where a model runs: a runtime, one of its devices, its options and a thread count."""

import inspect
import pkgutil
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.onnx_runtime import OnnxRuntime
from eqsat_opt.runtimes.open_vino import OpenVino
from eqsat_opt.runtimes.runtime import Runtime, Session

_BUILT_IN: dict[str, Runtime] = {"onnxruntime": OnnxRuntime(), "openvino": OpenVino()}


@dataclass(frozen=True)
class Target:
    name: str = "cpu"
    """The device: for ONNX Runtime, an execution provider."""
    threads: int | None = 1
    """None leaves the count to the runtime."""
    options: tuple[tuple[str, str], ...] = ()
    runtime: Runtime = _BUILT_IN["onnxruntime"]

    @classmethod
    def parse(
        cls,
        name: str,
        threads: int | None = None,
        options: Mapping[str, str] | None = None,
        runtime: str | Runtime = "onnxruntime",
    ) -> "Target":
        """The target that a user named, if it is here. `runtime` is a name, `module:Class` or an object."""
        if threads is not None and threads < 1:
            raise EqsatError(f"the thread count must be at least 1, not {threads}")
        found = _find_runtime(runtime)
        return cls(found.device(name), threads, tuple(sorted((options or {}).items())), found)

    @classmethod
    def of(cls, identity: Identity, runtime: str | Runtime | None = None) -> "Target":
        """The target that a table was measured on. A file must not choose code to import, so name your own runtime."""
        name = identity.runtime.partition(" ")[0]
        if name not in _BUILT_IN and (runtime is None or runtime in _BUILT_IN):
            raise EqsatError(f"the table is for the runtime {name}: name it with --runtime")
        chosen = name if runtime is None or name in _BUILT_IN else runtime
        return cls.parse(identity.provider, identity.threads, identity.options, chosen)

    @property
    def is_this_processor(self) -> bool:
        return self.name == "cpu" and not self.runtime.hardware

    def identity(self) -> Identity:
        return self.runtime.identity(self)

    def memory_bytes(self) -> int:
        return self.runtime.memory_bytes(self)

    def load(self, source: bytes | str | Path) -> Session:
        """The model, with the runtime's optimizations on. Raises whatever the runtime does if it can't run it."""
        if not isinstance(source, bytes):
            loaded = self.runtime.load(Path(source), self)
            return loaded if isinstance(loaded, Session) else Session(loaded)
        folder = Path(tempfile.mkdtemp(prefix="eqsat-opt-"))
        try:
            (folder / "model.onnx").write_bytes(source)
            session = self.load(folder / "model.onnx")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        weakref.finalize(session, shutil.rmtree, folder, ignore_errors=True)  # A runtime may read it on each run.
        return session


def _find_runtime(runtime: str | Runtime) -> Runtime:
    if isinstance(runtime, str) and ":" not in runtime:
        if runtime.lower() not in _BUILT_IN:
            raise EqsatError(f"unknown runtime {runtime!r}: use {', '.join(_BUILT_IN)}, or module:Class for your own")
        return _BUILT_IN[runtime.lower()]
    try:
        found = _imported(runtime) if isinstance(runtime, str) else runtime
        found = found() if inspect.isclass(found) and issubclass(found, Runtime) else found
    except Exception as error:  # The user's code may raise anything.
        raise EqsatError(f"cannot load the runtime {runtime}: {type(error).__name__}: {error}") from error
    if not isinstance(found, Runtime):
        raise EqsatError(f"{runtime} is not a runtime: derive it from eqsat_opt.extend.Runtime")
    return found


def _imported(name: str) -> Any:
    if (here := str(Path.cwd())) not in sys.path:  # An installed command doesn't look there.
        sys.path.append(here)
    return pkgutil.resolve_name(name)
