"""ONNX Runtime's sessions for probes, and the files that it leaves about them."""

import functools
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxruntime as ort

from eqsat_opt.costs.inspector import Workplace
from eqsat_opt.costs.probes import Probe, Setup, model_of
from eqsat_opt.costs.signature import Signature
from eqsat_opt.runtimes.onnx_runtime import open_session
from eqsat_opt.runtimes.runtime import Session
from eqsat_opt.runtimes.sampler import Timer

_KERNEL = "_kernel_time"
_GRAPH_CAPTURE = ("enable_cuda_graph", "enableGraphCapture", "enable_graph_capture")
"""A captured graph can't branch, and its tensors must be bound."""


class KernelRun(NamedTuple):
    name: str
    op_type: str
    provider: str
    micros: int


class Sessions:
    def __init__(self, place: Workplace) -> None:
        options = tuple(pair for pair in place.target.options if pair[0] not in _GRAPH_CAPTURE)
        self.target, self._place = replace(place.target, options=options), place

    def open(
        self, model: onnx.ModelProto, *, save: bool = False, profile: bool = False, optimize: bool = True
    ) -> ort.InferenceSession:
        """One that saves its graph and isn't profiled won't be run."""
        folder = self._place.folder

        def configure(options: ort.SessionOptions) -> None:
            options.enable_mem_pattern = False  # It would move the buffers after the warm-up run.
            options.enable_profiling = profile
            options.profile_file_prefix = str(folder / "profile")
            entries = {
                "session.model_external_initializers_file_folder_path": str(folder),
                # DirectML would fuse the graph only where it isn't saved, and then drop kernels that nothing reads.
                "ep.dml.disable_graph_fusion": "1",
            }
            if save:
                options.optimized_model_filepath = str(folder / "built.onnx")
            if save and not profile:
                options.intra_op_num_threads = 1
                entries["session.disable_prepacking"] = "1"
            if not optimize:
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            for entry in entries.items():
                options.add_session_config_entry(*entry)

        self._place.heartbeat()
        return open_session(self.target, model.SerializeToString(), configure)

    def saved(self) -> onnx.ModelProto:
        """What the runtime built for the last session that was opened with `save`."""
        return onnx.load(self._place.folder / "built.onnx", load_external_data=False)

    def built(self, signature: Signature) -> list[onnx.NodeProto]:
        self.open(model_of([Probe(Setup(signature))]), save=True)
        return list(self.saved().graph.node)

    def timers(self, model: onnx.ModelProto, *feeds: Mapping[str, Any], optimize: bool = True) -> list[Timer]:
        """For runs of one session, with their inputs and outputs on the host."""
        session = Session(functools.partial(self.open(model, optimize=optimize).run, None))
        return [session.timer(each) for each in feeds]

    def timer(self, signature: Signature) -> Timer:
        probe = Probe(Setup(signature))
        return self.timers(model_of([probe]), probe.feeds)[0]

    def keep_open(self, signature: Signature) -> None:
        """A live session keeps a device open between probes. Its run loads the libraries that are loaded on demand."""
        self._kept = self.timer(signature)
        self._kept()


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
