import eqsat_opt
from eqsat_opt.model.files import load
from eqsat_opt.shapes.analysis import infer_shapes, shape_of
from tests.rules.cases import BINDINGS, each, model, rule_cases
from tests.support import assert_equivalent

ROWS = "n = Shape<start=1, end=2>(x); t = Slice(w, [0], n, [0]);"

CASES = [
    *rule_cases(
        "end-first",
        "float[N,H,4] x, float[N,4,W] k, float[N,1,4] row, int64[N,H,W] i",
        fires=[
            "a = Add(x, row); y = Gather<axis=1>(a, 0)",
            "a = GatherElements<axis=2>(x, i); y = Gather<axis=2>(a, -1)",
            "j = ArgMax<axis=2>(x); a = GatherElements<axis=2>(x, j); y = Gather<axis=1>(a, -1)",
        ],
        stays=[
            "a = Softmax<axis=1>(x); y = Gather<axis=1>(a, 0)",
            "a = GatherElements<axis=2>(x, i); y = Gather<axis=1>(a, -1)",
            "a = Relu(x); y = Gather<axis=1>(a, 1)",
        ],
    ),
    *rule_cases(
        "table-first",
        "float[N,H,4] x, float[16,4] w, float[4,4] w4, float[4,32] w32",
        fires=ROWS + "y = MatMul(t, w4)",
        stays=ROWS + "y = MatMul(t, w32)",
    ),
    *rule_cases(
        "scale-first",
        "float[N,H,4] x, float[4] w",
        fires="a = Slice(x, [1], [3], [1]); y = Mul(a, 0.5)",
        stays="a = Slice(x, [1], [3], [1]); y = Mul(a, w)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


def test_only_the_first_token_passes_the_last_layer():
    before = model(
        "float[N,H,16] x, float[16,16] wq, float[16,64] w1, float[64,16] w2",
        "q = MatMul(x, wq); k = Transpose<perm=[0,2,1]>(x); s = MatMul(q, k); p = Softmax(s); o = MatMul(p, x);"
        "r = Add(o, x); a = MatMul(r, w1); b = Relu(a); c = MatMul(b, w2); d = Add(c, r); y = Gather<axis=1>(d, 0)",
    )
    after = eqsat_opt.optimize(before, target="portable", input_shapes={"x": (2, 128, 16)}).to_proto()
    assert_equivalent(before, after, BINDINGS)
    infer_shapes(analysed := load(after))
    (length,) = {dim for dim in shape_of(analysed.graph.inputs[0])[1:] if not isinstance(dim, int)}
    assert sum(length in shape_of(node.outputs[0]) for node in analysed.graph if node.op_type == "MatMul") == 1
