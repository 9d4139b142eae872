"""Prints how long eqsat-opt's command takes beside those of onnxsim and onnxslim, in turns."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import common

from eqsat_opt.paths import inputs_beside

RATIOS = [("portable", "onnxsim"), ("portable", "onnxslim"), ("default", "onnxslim")]


def seconds(program: str, *arguments: object, cache: str) -> float:
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | {"EQSAT_OPT_CACHE": cache}, capture_output=True, check=True)
    return time.perf_counter() - start


def figures(model: Path, rounds: int, with_default: bool) -> dict[str, float]:
    model.read_bytes()  # Otherwise the first program would pay for the disk.
    with tempfile.TemporaryDirectory() as cold:
        out, data = Path(cold, "out.onnx"), inputs_beside(model)
        quick = {
            "onnxsim": ["onnxsim", model, out],
            "onnxslim": ["onnxslim", model, out],
            "portable": ["eqsat-opt", model, "-o", out, "--target", "portable", "--no-check"],
        }
        turns = [{name: seconds(*command, cache=cold) for name, command in quick.items()} for _ in range(rounds)]
        times = {name: min(turn[name] for turn in turns) for name in quick}
        if with_default:
            inputs = [word for file in data for word in ("--input-data", file)]
            times["default"] = seconds("eqsat-opt", model, "-o", out, *inputs, cache=cold)
    ratios = {f"{a} / {b}": times[a] / times[b] for a, b in RATIOS if a in times}
    return {f"{name}, s": value for name, value in times.items()} | ratios


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--portable-only", action="store_true", help="leave out the default run, which profiles")
    parser.add_argument("--rounds", type=int, default=1, help="the fastest counts; the default run is made once")
    args = parser.parse_args()

    table = {}
    for path in common.models(args):
        table[path.stem] = row = figures(path, args.rounds, not args.portable_only)
        common.log(f"{path.stem}: " + ", ".join(f"{name} {value:.2f}" for name, value in row.items()))
    table["geometric mean"] = {name: geometric_mean(each[name] for each in table.values()) for name in row}
    common.print_table(["Model", *row], ([model, *(f"{f[name]:.2f}" for name in row)] for model, f in table.items()))
    print("\nportable is `--target portable --no-check`. default starts with an empty cache.")


if __name__ == "__main__":
    common.run(main)
