"""OpenVINO, through its own Python package."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from eqsat_opt.errors import EqsatError
from eqsat_opt.runtimes import host
from eqsat_opt.runtimes.identity import Identity
from eqsat_opt.runtimes.runtime import Runtime, Session
from eqsat_opt.runtimes.sampler import Timer, stopwatch

if TYPE_CHECKING:
    from eqsat_opt.runtimes.target import Target

_PRECISIONS = {"bf16": "bfloat16", "f16": "float16"}
_TRIVIAL = '<ir_version: 8, opset_import: ["": 13]> g (float[8,8] x) => (float[8,8] y) { y = MatMul(x, x) }'


class OpenVino(Runtime):
    name = "openvino"

    def load(self, path: Path, target: "Target") -> Session:
        return OpenVinoSession(compile_model(target, path))

    def device(self, name: str) -> str:
        present = [device.lower() for device in _core().available_devices]
        if name.lower() not in {*present, *(device.partition(".")[0] for device in present)}:
            raise EqsatError(f"unknown target {name!r}: OpenVINO finds {', '.join(present) or 'no device'} here")
        return name.lower()

    def identity(self, target: "Target") -> Identity:
        return _identity(target)


class OpenVinoSession(Session):
    def __init__(self, compiled: Any) -> None:
        super().__init__(self._outputs)
        self.compiled = compiled

    def _outputs(self, feeds: Mapping[str, Any]) -> Sequence[Any]:
        results = self.compiled(self.inputs(feeds))
        return [results[port] for port in self.compiled.outputs]

    def inputs(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """OpenVINO drops inputs that have a default value."""
        return {name: feeds[name] for port in self.compiled.inputs for name in port.get_names() if name in feeds}

    def timer(self, feeds: Mapping[str, Any]) -> Timer:
        request = self.compiled.create_infer_request()
        request.infer(self.inputs(feeds), share_outputs=True)  # The request keeps its inputs.
        return lambda: stopwatch(lambda: request.infer(share_outputs=True))[0]


def compile_model(target: "Target", model: Path | bytes, **properties: str) -> Any:
    """Sizes that the model leaves open stay open."""
    threads = {"INFERENCE_NUM_THREADS": str(target.threads)} if target.threads and target.name == "cpu" else {}
    properties |= threads | dict(target.options)
    return _core().compile_model(_core().read_model(model), target.name.upper(), properties)


@functools.cache
def _core() -> Any:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # The import would report itself over the network.
    try:
        import openvino
    except ImportError as error:
        raise EqsatError(f"the runtime openvino is not available: install eqsat-opt[openvino] ({error})") from error
    return openvino.Core()


@functools.cache
def _identity(target: "Target") -> Identity:
    """Only a compiled model tells which threads and precision the properties come to."""
    device = target.name.upper()
    try:
        compiled = compile_model(target, onnx.parser.parse_model(_TRIVIAL).SerializeToString())
    except RuntimeError as error:
        raise EqsatError(f"target {target.name!r} did not start: {str(error).strip().splitlines()[-1]}") from error
    precision = _PRECISIONS.get(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name(), "float32")
    hardware, threads = host.processor(), target.threads or 1
    if device == "CPU":
        threads = compiled.get_property("INFERENCE_NUM_THREADS")
    else:
        hardware = f"{_core().get_property(device, 'FULL_DEVICE_NAME')}, host {hardware}"
    version = _core().get_versions(device).popitem()[1].build_number.partition("-")[0]
    return Identity(hardware, f"{OpenVino.name} {version}", device, threads, dict(target.options), precision)
