"""What can be learned from a model file without timing it."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from eqsat_opt.compare.process import Failed
from eqsat_opt.model.protos import parse
from eqsat_opt.runtimes.onnx_runtime import open_session
from eqsat_opt.runtimes.target import Target

_OTHER_LAYOUT_OPS = {"DepthToSpace", "Flatten", "Reshape", "SpaceToDepth", "Squeeze", "Unsqueeze"}


class Facts(NamedTuple):
    outputs: list[dict[str, Any]]
    """At each point. None at all if the runtime only times models."""
    figures: dict[str, int]
    """By their names in a Row."""


def examine(path: Path, target: Target, points: Sequence[Mapping[str, Any]], count_layout: bool) -> Facts:
    """Raises if the target can't run the file as it is. Layout ops are counted at the first point."""
    results = list(map(target.load(path).run, points))
    names = [value.name for value in parse(path.read_bytes()).graph.output]
    outputs = [dict(zip(names, result, strict=True)) for result in results if result is not None]
    return Facts(outputs, _layout(path, points[0]) if count_layout else {})


def _layout(path: Path, feeds: Mapping[str, Any]) -> dict[str, int]:
    """The layout ops that one run of the graph, as written, executes, and the bytes that they give.

    The runtime's trace knows what shape inference can't: sizes that depend on data, and how often a loop runs.
    """
    with tempfile.TemporaryDirectory() as folder:

        def trace(options: ort.SessionOptions) -> None:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(folder, "trace"))

        session = open_session(Target(), path, trace)
        session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    kernels = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    transposes = [int(kernel["output_size"]) for kernel in kernels if kernel["op_name"] == "Transpose"]
    others = [int(kernel["output_size"]) for kernel in kernels if kernel["op_name"] in _OTHER_LAYOUT_OPS]
    return {
        "transposes": len(transposes),
        "transpose_bytes": sum(transposes),
        "other_layout_ops": len(others),
        "other_layout_bytes": sum(others),
    }


def output_error(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> float:
    """The largest difference, relative to its output's largest magnitude. Raises Failed where no number can say it."""
    if expected.keys() != actual.keys():
        raise Failed(f"has the outputs {list(actual)}, not {list(expected)}")
    return max((_error(name, expected[name], actual[name]) for name in expected), default=0.0)


def _error(name: str, expected: Any, actual: Any) -> float:
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() == actual.keys():
        expected, actual = list(expected.values()), [actual[key] for key in expected]
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return max((_error(name, *pair) for pair in zip(expected, actual, strict=True)), default=0.0)
    if isinstance(expected, list | dict) or isinstance(actual, list | dict):
        raise Failed(f"output {name} has other elements than the input's")
    expected, actual = np.asarray(expected), np.asarray(actual)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Failed(f"output {name} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}")
    if expected.dtype == object:
        return float(not np.array_equal(expected, actual))
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
        raise Failed(f"output {name} differs in its NaNs or infinities")
    expected, actual = expected[finite], actual[finite]
    return float(np.abs(expected - actual).max(initial=0) / (np.abs(expected).max(initial=0) or 1))
