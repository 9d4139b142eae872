"""Prints how time and peak memory grow with the nodes of graphs of several shapes, and with huge weights."""

import argparse
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import common
import nesting
import numpy as np
import onnx
import shapes
from onnx import helper, numpy_helper

import eqsat_opt
from eqsat_opt.compare.contenders import Job, variant
from eqsat_opt.compare.process import Failed, Finished, isolated
from eqsat_opt.errors import EqsatError

TIMEOUT = 3600
WIDTH = 4096
NESTED = {
    "Nested Ifs": (nesting.nested_ifs, 2),
    "Nested Loops": (nesting.nested_loops, 2),
    "Nested functions": (nesting.nested_functions, 2),
    "Functions": (nesting.many_functions, 100),
    "Calls of one function": (nesting.many_calls, 200),
}


def write(path: Path, nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], shape: list[int | str]) -> None:
    """A model from x0 to the last node's output."""
    ends = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("x0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, path.stem, ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_deep(path: Path, size: int) -> None:
    """Residual blocks as a converter leaves them, with each Conv between two Transposes."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(size // 5):
        weights.append(numpy_helper.from_array(rng.normal(0, 0.01, (8, 8, 3, 3)).astype(np.float32), f"w{i}"))
        nodes += [
            helper.make_node("Transpose", [f"x{i}"], [f"a{i}"], perm=[0, 3, 1, 2]),
            helper.make_node("Conv", [f"a{i}", f"w{i}"], [f"b{i}"], pads=[1, 1, 1, 1]),
            helper.make_node("Transpose", [f"b{i}"], [f"c{i}"], perm=[0, 2, 3, 1]),
            helper.make_node("Tanh", [f"c{i}"], [f"d{i}"]),
            helper.make_node("Add", [f"x{i}", f"d{i}"], [f"x{i + 1}"]),
        ]
    write(path, nodes, weights, [1, 12, 10, 8])


def write_heavy(path: Path, gigabytes: float) -> int:
    """Linear layers whose weights are all transposed, so that all may be rewritten. Returns the weights' bytes."""
    rng = np.random.default_rng(0)
    nodes = []
    weights: list[onnx.TensorProto] = []
    with path.with_suffix(".data").open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            i, array = len(weights), (rng.random((WIDTH, WIDTH), np.float32) - 0.5) / 16
            weight = onnx.TensorProto(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=array.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": Path(file.name).name, "offset": file.tell(), "length": array.nbytes}.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(array.data)
            weights.append(weight)
            nodes += [
                helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]),
                helper.make_node("MatMul", [f"x{i}", f"t{i}"], [f"m{i}"]),
                helper.make_node("Tanh", [f"m{i}"], [f"x{i + 1}"]),
            ]
        write(path, nodes, weights, ["batch", 8, WIDTH])
        return file.tell()


def optimize(path: Path, check: bool, table: Path | None = None) -> Finished[float]:
    prices = {"cost_table": table} if table else {"target": "portable"}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        job = Job(path, Path(folder, "out.onnx"), {"check": check, **prices})
        try:
            return isolated(partial(variant("portable").run, job), TIMEOUT)
        except Failed as failure:
            raise EqsatError(f"{path.stem}: {failure}") from failure


def by_nodes(folder: Path, sizes: list[int]) -> None:
    lines = []
    for check in (False, True):
        runs = []
        for size in sizes:
            write_deep(path := folder / f"deep{size}.onnx", size)
            runs.append(optimize(path, check))
            seconds, peak = runs[-1].value, runs[-1].peak_bytes or 0
            growth = f"{seconds / runs[0].value:.1f}x", f"{peak / (runs[0].peak_bytes or 1):.1f}x"
            lines.append([f"{size:,}", "on" if check else "off", f"{seconds:.1f}", f"{peak / 1e6:.0f}", *growth])
    common.print_table(["Nodes", "Check", "Seconds", "Peak, MB", "Time growth", "Memory growth"], lines)


def by_shapes(folder: Path) -> None:
    lines = []
    for name, (make, size) in (shapes.SHAPES | NESTED).items():
        runs = []
        for count in (size, 10 * size):
            onnx.save(make(count), path := folder / "shape.onnx")
            runs.append(optimize(path, check=False))
        small, large = runs
        growth = f"{large.value / small.value:.1f}x", f"{(large.peak_bytes or 0) / (small.peak_bytes or 1):.1f}x"
        lines.append([name, f"{size:,} to {10 * size:,}", f"{small.value:.1f}", f"{large.value:.1f}", *growth])
    common.print_table(["Shape", "Size", "Seconds, small", "Seconds, large", "Time growth", "Memory growth"], lines)


def by_weights(folder: Path, gigabytes: float) -> None:
    size = write_heavy(path := folder / "heavy.onnx", gigabytes)
    write_heavy(light := folder / "light.onnx", 0.1)  # It has the same signatures.
    eqsat_opt.profile(light).save(table := folder / "table.json")
    lines = []
    for prices, check in product((None, table), (False, True)):
        done = optimize(path, check, prices)
        peak = done.peak_bytes or 0
        figures = f"{done.value:.1f}", f"{peak / 1e6:.0f}", f"{peak / size:.2f}"
        settings = "saved table" if prices else "portable", "on" if check else "off"
        lines.append([f"{size / 1e9:.2f} GB", *settings, *figures])
    common.print_table(["Weights", "Prices", "Check", "Seconds", "Peak, MB", "Peak / weights"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="*", default=[5000, 15000, 50000], help="none skips this part")
    parser.add_argument("--gigabytes", type=float, default=3, help="of weights; 0 skips this part")
    parser.add_argument("--no-shapes", action="store_true", help="skips the graphs of extreme shapes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.nodes:
            by_nodes(Path(folder), args.nodes)
            print()
        if not args.no_shapes:
            by_shapes(Path(folder))
            print()
        if args.gigabytes:
            by_weights(Path(folder), args.gigabytes)


if __name__ == "__main__":
    common.run(main)
