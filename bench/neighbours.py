"""Prints how a `portable` result fares against its input once both have been through the next tool.

Transformers are quantized dynamically, and CNNs statically. A speed-up near 1 says that the result did no harm.
"""

import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import common
import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers import float16, optimizer

import eqsat_opt
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import time_models

TRANSFORMERS = ["minilm", "deit_tiny", "whisper_encoder"]
CNNS = ["resnet50", "keras_mobilenet_v2", "shufflenet_v2"]
Feeds = Mapping[str, np.ndarray]


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.samples = iter([dict(feeds)])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.samples, None)


def quantize(source: Path, out: Path, feeds: Feeds) -> None:
    if any(node.op_type == "Softmax" for node in onnx.load(source, load_external_data=False).graph.node[:-1]):
        quantization.quantize_dynamic(source, out, op_types_to_quantize=["MatMul"])
    else:
        quantization.quantize_static(source, out, OneSample(feeds), activation_type=quantization.QuantType.QUInt8)


def halve(source: Path, out: Path, feeds: Feeds) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), out)


def fused_attentions(path: Path) -> int:
    return optimizer.optimize_model(str(path), "bert", opt_level=0).get_fused_operator_statistics()["Attention"]


def speedup(tool: Callable[[Path, Path, Feeds], None], pair: list[Path], feeds: Feeds, seconds: float) -> str:
    outs = [pair[1].with_name(f"{side}.onnx") for side in ("input", "result")]
    for source, out in zip(pair, outs, strict=True):
        tool(source, out, feeds)
    estimate = time_models(outs, Target(), feeds, seconds=seconds)[1].speedup
    return f"{estimate.value:.2f} ±{(estimate.high - estimate.low) / 2:.2f}"


def row(path: Path, folder: Path, seconds: float) -> list[str]:
    common.log(path.stem)
    result = eqsat_opt.optimize(path, target="portable")
    result.save(folder / "portable.onnx")
    pair, feeds = [path, folder / "portable.onnx"], result.outcome.job.points[0].feeds
    cells = [speedup(tool, pair, feeds, seconds) for tool in (quantize, halve)]
    return [path.stem, *cells, " -> ".join(str(fused_attentions(each)) for each in pair)]


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each timing")
    parser.set_defaults(models=TRANSFORMERS + CNNS)
    args = parser.parse_args()

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(path, Path(folder), args.seconds) for path in common.models(args)]
    common.print_table(["Model", "Quantized", "In float16", "Attentions fused"], rows)


if __name__ == "__main__":
    common.run(main)
