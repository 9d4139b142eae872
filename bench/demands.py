"""Prints which models `portable` converts to older opsets and to rank 4, with their nodes, and why the rest fail.

Each result passes the optimizer's check and ONNX's. Quantized models are left out.
"""

from pathlib import Path

import common
import onnx

import eqsat_opt
from eqsat_opt.ops import QUANTIZERS

DEMANDS = {"--opset 13": {"opset": 13}, "--opset 11": {"opset": 11}, "--max-rank 4": {"max_rank": 4}}
QUANTIZED = {*QUANTIZERS, "DynamicQuantizeLinear", "MatMulNBits"}


def cell(path: Path, label: str, refusals: list[str]) -> str:
    common.log(f"{path.stem} {label}")
    data = sorted(path.parent.glob(f"{path.stem}.*.npz"))
    try:
        result = eqsat_opt.optimize(path, target="portable", input_data=data, **DEMANDS[label]).to_proto()
    except eqsat_opt.EqsatError as error:
        refusals.append(f"- {path.stem}, {label}: {error}")
        return "refused"
    onnx.checker.check_model(result, full_check=True)
    return str(len(result.graph.node))


def main() -> None:
    args = common.corpus_parser(__doc__).parse_args()
    rows, refusals = [], list[str]()
    for path in common.models(args):
        op_types = [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
        if QUANTIZED.isdisjoint(op_types):
            rows.append([path.stem, str(len(op_types)), *(cell(path, label, refusals) for label in DEMANDS)])
    common.print_table(["Model", "Input", *DEMANDS], rows)
    print("", *refusals, sep="\n")


if __name__ == "__main__":
    common.run(main)
