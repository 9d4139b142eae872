"""Builds three small models, then profiles, optimizes, times and checks each on a GPU. Prints a table to publish."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import common
import numpy as np
import onnx
from onnx import helper, numpy_helper

import eqsat_opt
from eqsat_opt.cli.options import pairs
from eqsat_opt.compare.examine import output_error
from eqsat_opt.runtimes.identity import SOFTWARE_ADAPTER
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import Timing, time_models

BLOCKS = 4
LAST_START = 360
"""No model is begun after so many seconds."""


class Graph:
    """Built from its input `x`, op by op."""

    def __init__(self, *shape: int) -> None:
        self.shape, self.nodes, self.constants = shape, [], []
        self.random = np.random.default_rng(0)

    def op(self, op_type: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, *shape: int, fan_in: int = 100) -> np.ndarray:
        return self.random.normal(0, fan_in**-0.5, shape).astype(np.float32)

    def dense(self, x: str, rows: int, columns: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(rows, columns, fan_in=rows)), self.weight(columns))

    def conv(self, x: str, channels: int, rank: int) -> str:
        """With channels last, as a converter leaves it: between two Transposes."""
        sides = range(1, rank + 1)
        filters = self.weight(channels, channels, *[3] * rank, fan_in=channels * 3**rank)
        x = self.op("Conv", self.op("Transpose", x, perm=[0, rank + 1, *sides]), filters, pads=[1] * 2 * rank)
        return self.op("Add", self.op("Transpose", x, perm=[0, *(i + 1 for i in sides), 1]), self.weight(channels))

    def save(self, path: Path) -> None:
        """The last op gives the output, in the input's shape."""
        names = "x", self.nodes[-1].output[0]
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, self.shape) for name in names)
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.constants)
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


def residual_cnn(size: int) -> Graph:
    graph, x = Graph(1, 2 * size, 2 * size, size), "x"
    for _ in range(BLOCKS):
        x = graph.op("Add", x, graph.conv(graph.op("Relu", graph.conv(x, size, 2)), size, 2))
    return graph


def gated_audio(size: int) -> Graph:
    graph, x = Graph(1, 4 * size**2, size), "x"
    for _ in range(BLOCKS):
        gated = graph.op("Mul", *(graph.op(gate, graph.conv(x, size, 1)) for gate in ("Tanh", "Sigmoid")))
        x = graph.op("Add", x, graph.dense(gated, size, size))
    return graph


def transformer(size: int) -> Graph:
    tokens, width = 8 * size, 4 * size
    graph, x = Graph(1, tokens, width), "x"

    def heads(normed: str, *perm: int) -> str:
        split = graph.op("Reshape", graph.dense(normed, width, width), np.array([1, tokens, 4, size]))
        return graph.op("Transpose", split, perm=perm)

    for _ in range(BLOCKS):
        normed = graph.op("LayerNormalization", x, 1 + graph.weight(width), graph.weight(width))
        scores = graph.op("MatMul", heads(normed, 0, 2, 1, 3), heads(normed, 0, 2, 3, 1))
        shares = graph.op("Softmax", graph.op("Div", scores, np.array(size**0.5, np.float32)))
        mixed = graph.op("Transpose", graph.op("MatMul", shares, heads(normed, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        x = graph.op("Add", x, graph.dense(graph.op("Reshape", mixed, np.array(graph.shape)), width, width))
    return graph


def cell(timing: Timing) -> str:
    return f"{timing.speedup.value:.2f} ±{(timing.speedup.high - timing.speedup.low) / 2:.2f}"


def row(graph: Graph, source: Path, target: Target, settings: dict[str, Any]) -> list[str]:
    graph.save(source)
    portable, tuned = (source.with_suffix(f".{name}.onnx") for name in ("portable", "tuned"))
    start = time.perf_counter()
    eqsat_opt.optimize(source, **settings).save(tuned)
    seconds = time.perf_counter() - start
    eqsat_opt.optimize(source, target="portable").save(portable)

    feeds = {"x": graph.weight(*graph.shape, fan_in=1)}
    before, *others = time_models([source, source, portable, tuned], target, feeds, sessions=3)
    expected, actual = ({"y": target.load(path).run(feeds)[0]} for path in (source, tuned))
    micros = before.microseconds.value, eqsat_opt.predict(source, **settings)
    figures = [f"{output_error(expected, actual):.0e}", f"{seconds:.0f}"]
    return [source.stem, *(f"{each:.0f}" for each in micros), *map(cell, others), *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--runtime", default="onnxruntime")
    parser.add_argument("--provider-option", action="append", metavar="KEY=VALUE")
    parser.add_argument("--size", type=int, default=64, help="the channels of a layer; the other sizes grow with it")
    args = parser.parse_args()
    options = pairs(args.provider_option, "--provider-option takes KEY=VALUE")
    settings = {"target": args.target, "runtime": args.runtime, "provider_options": options}
    target = Target.parse(args.target, None, options, args.runtime)
    identity, start, rows = target.identity(), time.perf_counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for build in (residual_cnn, gated_audio, transformer):
            if time.perf_counter() - start > LAST_START:
                common.log(f"no time is left for {build.__name__}: run again, and the cached prices are reused")
                continue
            common.log(f"{build.__name__}...")
            rows.append(row(build(args.size), Path(folder, f"{build.__name__}.onnx"), target, settings))
    header = ["Model", "Input, µs", "Predicted, µs", "Copy", "portable", "Tuned", "Error", "Optimizing, s"]
    common.print_table(header, rows)
    print(f"\n{identity}\nSpeed-ups over the input, with 95% intervals. The error is the tuned result's on the target.")
    if SOFTWARE_ADAPTER in identity.hardware:
        print("These times say nothing about a GPU.")


if __name__ == "__main__":
    common.run(main)
