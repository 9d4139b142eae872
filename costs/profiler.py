"""Asks a runtime how it runs signatures, and for how long."""

from collections.abc import Sequence
from typing import Protocol

from eqsat_opt.costs.faults import may_pass
from eqsat_opt.costs.inspect_onnx_runtime import OnnxRuntimeInspector, two_convs
from eqsat_opt.costs.inspect_open_vino import OpenVinoInspector
from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.kernel_profiler import KernelProfiler
from eqsat_opt.costs.opaque_profiler import OpaqueProfiler
from eqsat_opt.costs.sessions import Sessions
from eqsat_opt.costs.signature import Price, Signature
from eqsat_opt.runtimes.onnx_runtime import OnnxRuntime
from eqsat_opt.runtimes.open_vino import OpenVino


class Profiler(Protocol):
    """Its methods raise whatever the runtime does when it rejects one of the signatures."""

    batch: int
    """How many signatures it is best asked about at once."""

    def run_sound(self, opset: int) -> None:
        """Runs a probe that the target is known to accept, if it works and has the opset."""

    def prices(self, signatures: Sequence[Signature]) -> list[tuple[Price, ...]]: ...

    def fuses(self, chains: Sequence[Signature]) -> list[bool]:
        """Whether the runtime merges each chain's tail with the steps before it."""


def profiler_for(place: Workplace) -> Profiler:
    """The one that sees most of the runtime. Raises the runtime's own error if the target doesn't work."""
    target = place.target
    if isinstance(target.runtime, OpenVino) and target.name == "cpu":
        return KernelProfiler(OpenVinoInspector(place))
    if isinstance(target.runtime, OnnxRuntime):
        sessions = Sessions(place)
        if target.name == "cpu":
            return KernelProfiler(OnnxRuntimeInspector(place, sessions))
        sessions.keep_open(two_convs(64))
        try:
            profiler = KernelProfiler(OnnxRuntimeInspector(place, sessions))
            profiler.prices([two_convs(64)])
            return profiler
        except Exception as error:  # The provider compiles its graph, or can't run the one that it saved.
            if may_pass(error):
                raise
    return OpaqueProfiler(place)
