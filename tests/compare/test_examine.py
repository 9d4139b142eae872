from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

from eqsat_opt.compare.examine import examine, output_error
from eqsat_opt.compare.process import Failed
from eqsat_opt.runtimes.target import Target


def test_layout_ops_are_counted(tmp_path: Path) -> None:
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (float[N,500] x) => (int64[M,2] y) {
            a = Add(x, w)  b = Flatten(a)  c = NonZero(b)  y = Transpose(c)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(500, np.float32), "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    assert examine(path, Target(), [{"x": np.eye(3, 500, dtype=np.float32)}], count_layout=True).figures == {
        "transposes": 1,
        "transpose_bytes": 3 * 2 * 8,
        "other_layout_ops": 1,
        "other_layout_bytes": 3 * 500 * 4,
    }


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        (np.array([4.0, 1]), np.array([4.0, 2]), 0.25),
        (np.array([np.nan, np.inf, 0]), np.array([np.nan, np.inf, 0]), 0),
        (np.array([2], np.uint8), np.array([1], np.uint8), 0.5),
        (np.zeros(0), np.zeros(0), 0),
        (np.array(["a"], object), np.array(["b"], object), 1),
        ([{"cat": 1.0}], [{"cat": 0.5}], 0.5),
    ],
)
def test_output_error(expected: Any, actual: Any, error: float) -> None:
    assert output_error({"y": expected}, {"y": actual}) == error


@pytest.mark.parametrize(
    "actual",
    [
        {"z": np.ones(2)},
        {"y": np.ones(1)},
        {"y": np.ones(2, np.float32)},
        {"y": np.array([1, np.nan])},
        {"y": [np.ones(1), np.ones(2)]},
    ],
)
def test_outputs_of_another_kind_are_a_failure(actual: dict[str, Any]) -> None:
    with pytest.raises(Failed):
        output_error({"y": np.ones(2)}, actual)
