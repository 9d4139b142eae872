"""What eqsat-opt needs of a runtime. docs/guides/runtimes.md shows how to add one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from eqsat_opt.runtimes import host
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.sampler import Timer, stopwatch

if TYPE_CHECKING:
    from eqsat_opt.runtimes.target import Target


class Timed(NamedTuple):
    """The result of a run that was timed elsewhere, as on a phone. It is asked for once, so average it there."""

    microseconds: float
    outputs: Sequence[Any] | None = None


Run = Callable[[Mapping[str, Any]], Sequence[Any] | Timed]
"""From inputs by name to the outputs, in the model's order."""


class Session:
    """A loaded model."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def run(self, feeds: Mapping[str, Any]) -> Sequence[Any] | None:
        """The outputs, in the model's order. None if the runtime only times models."""
        result = self._run(feeds)
        return result.outputs if isinstance(result, Timed) else result

    def timer(self, feeds: Mapping[str, Any]) -> Timer:
        reported: list[float] = []

        def run() -> float:
            if not reported:
                micros, result = stopwatch(functools.partial(self._run, feeds))
                if not isinstance(result, Timed):
                    return micros
                reported.append(result.microseconds)
            return reported[0]

        return run


class Runtime(ABC):
    """A runtime of your own needs only `load`."""

    version = ""
    """Prices are cached under it, so change it when they would change."""
    hardware = ""
    """What runs the models, if not this machine's processor."""
    precision = "float32"
    """What the products of a float32 model are computed in: float32, tf32, float16 or bfloat16."""

    @abstractmethod
    def load(self, path: Path, target: "Target") -> Run | Session:
        """Loads an ONNX file with the runtime's optimizations on. Raises if the runtime can't run it."""

    @property
    def name(self) -> str:
        return f"{type(self).__module__}:{type(self).__name__}"

    def device(self, name: str) -> str:
        """The one spelling of a device's name. Raises EqsatError if the device is not here."""
        return name

    def identity(self, target: "Target") -> Identity:
        hardware, threads = self.hardware or host.processor(), target.threads or host.physical_cores()
        runtime = f"{self.name} {self.version}".strip()
        return Identity(hardware, runtime, target.name, threads, dict(target.options), self.precision)

    def memory_bytes(self, target: "Target") -> int:
        """How much the models that are loaded at one time have to fit in."""
        return host.memory_bytes()

    def save_cleaned(self, source: bytes | str | Path, path: Path) -> bool:
        """Writes the model as the runtime tidies it before it chooses kernels. False if it can't show that."""
        return False
