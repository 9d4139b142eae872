"""What the kernel profiler needs of a runtime that shows its kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from eqsat_opt.costs.figures import Figure
from eqsat_opt.costs.layout import Layout
from eqsat_opt.costs.probes import Probe
from eqsat_opt.costs.signature import Operand, Signature
from eqsat_opt.runtimes.target import Target

Kernels = Sequence[onnx.NodeProto]


class Workplace(NamedTuple):
    target: Target
    folder: Path
    """For files that last as long as the profiler."""
    heartbeat: Callable[[], None] = lambda: None
    """Called before each model is loaded, so that slow compiling isn't taken for a hang."""


class Inspection(NamedTuple):
    graphs: list[list[onnx.NodeProto]]
    """What the runtime built from each probe."""
    time: Callable[[Sequence[Kernels]], list[Figure]]
    """Times some kernels of each."""


class Inspector(ABC):
    layout: Layout | None = None
    most_probes = 16
    """In one model."""
    most_bytes = 0
    """Of their tensors together, when they are timed. With 0, each is timed alone."""
    weights_folder: Path | None = None
    """Where its probes may keep their weights."""

    @abstractmethod
    def inspect(self, probes: Sequence[Probe], timed: bool) -> Inspection:
        """Raises whatever the runtime does if it rejects one of the probes."""

    @abstractmethod
    def may_be_native(self, operand: Operand) -> bool: ...

    @abstractmethod
    def wrappers(self, signature: Signature) -> Collection[str]:
        """The kernels that stand around it only in a probe, such as Casts that would cancel between neighbours."""
