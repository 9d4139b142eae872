"""Sessions for probes, and the files that the runtime leaves about them."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime as ort

from eqsat_opt.costs.probes import Probe
from eqsat_opt.runtimes.onnx_runtime import open_session
from eqsat_opt.runtimes.runtime import Session
from eqsat_opt.runtimes.sampler import Timer
from eqsat_opt.runtimes.target import Target

_KERNEL = "_kernel_time"


class KernelRun(NamedTuple):
    name: str
    op_type: str
    provider: str
    micros: int


class Sessions(NamedTuple):
    target: Target
    folder: Path

    def open(
        self, probe: Probe, *, save: bool = False, profile: bool = False, optimize: bool = True
    ) -> ort.InferenceSession:
        def configure(options: ort.SessionOptions) -> None:
            options.enable_mem_pattern = False  # It would move the buffers after the warm-up run.
            options.enable_profiling = profile
            options.profile_file_prefix = str(self.folder / "profile")
            if save:
                options.optimized_model_filepath = str(self.folder / "built.onnx")
            if not optimize:
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

        return open_session(self.target, probe.model, configure)

    def timer(self, probe: Probe, optimize: bool = True) -> Timer:
        return Session(functools.partial(self.open(probe, optimize=optimize).run, None)).timer(probe.feeds)

    def saved(self) -> onnx.ModelProto:
        """What the runtime built for the last session that was opened with `save`."""
        return onnx.load(self.folder / "built.onnx")

    def built(self, probe: Probe) -> onnx.GraphProto:
        self.open(probe, save=True)
        return self.saved().graph


def kernel_runs(session: ort.InferenceSession) -> list[KernelRun]:
    """Ends a session's profile."""
    path = Path(session.end_profiling())
    events = json.loads(path.read_bytes())
    path.unlink()
    return [
        KernelRun(
            event["name"].removesuffix(_KERNEL), event["args"]["op_name"], event["args"]["provider"], event["dur"]
        )
        for event in events
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL)
    ]
