import numpy as np
import pytest

import eqsat_opt
from eqsat_opt.check.tolerance import tolerance_for
from tests.support import op_counts, parse, run

HEADER = '<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>'


@pytest.mark.parametrize("opset", [None, 18])
def test_a_classifier_returns_maps(opset):
    before = parse(f"""{HEADER} g (float[N,2] x) => (seq(map(int64, float)) y) {{
        a = Transpose(x) b = Softmax<axis=0>(a) c = Transpose(b)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[4,7]>(c) }}""")
    result = eqsat_opt.optimize(before, target="portable", opset=opset)
    after, feeds = result.to_proto(), {"x": np.ones((3, 2), np.float32)}
    assert op_counts(after) == {"Softmax": 1, "ZipMap": 1}
    assert after.graph.output == before.graph.output
    assert run(after, feeds) == run(before, feeds)
    assert result.report.check.whole_model


def test_scores_in_a_map_may_differ_by_rounding():
    assert tolerance_for([{4: 0.5}]) == tolerance_for(np.ones(1, np.float32))
    assert tolerance_for([{4: 1}]) == 0


def test_a_map_as_input():
    before = parse(f"""{HEADER} g (map(int64, float) x) => (float[1,2] y) {{
        a = ai.onnx.ml.DictVectorizer<int64_vocabulary=[4,7]>(x) y = Relu(a) }}""")
    after, feeds = eqsat_opt.optimize(before, target="portable").to_proto(), {"x": {7: 1.0}}
    assert after.graph.input == before.graph.input
    np.testing.assert_array_equal(run(after, feeds), run(before, feeds))
