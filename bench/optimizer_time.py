"""Prints how long eqsat-opt's command takes beside those of onnxsim and onnxslim, in turns."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import common

import eqsat_opt
from eqsat_opt.paths import inputs_beside

RATIOS = [("portable", "faster peer"), ("cold", "onnxslim"), ("warm", "onnxslim")]


def seconds(program: str, *arguments: object, cache: str) -> float:
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | {"EQSAT_OPT_CACHE": cache}, capture_output=True, check=True)
    return time.perf_counter() - start


def figures(model: Path, rounds: int, with_default: bool) -> dict[str, float]:
    model.read_bytes()  # Otherwise the first program would pay for the disk.
    with tempfile.TemporaryDirectory() as cache:
        out, data = Path(cache, "out.onnx"), inputs_beside(model)
        quick = {
            "onnxsim": ["onnxsim", model, out],
            "onnxslim": ["onnxslim", model, out],
            "portable": ["eqsat-opt", model, "-o", out, "--target", "portable", "--no-check"],
        }
        turns = [{name: seconds(*command, cache=cache) for name, command in quick.items()} for _ in range(rounds)]
        times = {name: min(turn[name] for turn in turns) for name in quick}
        if with_default:
            inputs = [word for file in data for word in ("--input-data", file)]
            for name in ("cold", "warm"):
                times[name] = seconds("eqsat-opt", model, "-o", out, *inputs, cache=cache)
    known = times | {"faster peer": min(times["onnxsim"], times["onnxslim"])}
    ratios = {f"{a} / {b}": known[a] / known[b] for a, b in RATIOS if a in times}
    return {f"{name}, s": value for name, value in times.items()} | ratios


def main() -> None:
    parser = common.corpus_parser(__doc__)
    parser.add_argument("--portable-only", action="store_true", help="leave out the default run, which profiles")
    parser.add_argument("--rounds", type=int, default=1, help="the fastest counts; default runs are made once")
    args = parser.parse_args()

    # An editable install may lack the bytecode that pip gave the peers.
    for folder in (Path(eqsat_opt.__file__).parent, *Path(eqsat_opt.__file__).parent.glob("*/")):
        compileall.compile_dir(folder, maxlevels=0, quiet=1)
    table = {}
    for path in common.models(args):
        table[path.stem] = row = figures(path, args.rounds, not args.portable_only)
        common.log(f"{path.stem}: " + ", ".join(f"{name} {value:.2f}" for name, value in row.items()))
    table["geometric mean"] = {name: geometric_mean(each[name] for each in table.values()) for name in row}
    common.print_table(["Model", *row], ([model, *(f"{f[name]:.2f}" for name in row)] for model, f in table.items()))
    print("\nportable is `--target portable --no-check`. cold is a default run with an empty cache, and warm the next.")


if __name__ == "__main__":
    common.run(main)
