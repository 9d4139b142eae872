import pytest

import eqsat_opt
from tests.rules.cases import BINDINGS, each, model, rule_cases
from tests.rules.prices import FormulaCosts
from tests.support import assert_equivalent, op_counts

STATES = "float[N,2,1,4] q, float[N,24,8] s, float[8,8] w, float[8] wb, float[N,2,1,24] p, float[N,2,24,4] many"
HEADS = "a = MatMul(s, w); b = Add(a, wb); c = Reshape(b, [0,0,2,4]); "
CACHE = "float[N,4,H,3] q, float[N,2,1,3,W] k, float[N,1,1,3,W] one, float[N,1,H,1] column"

CASES = [
    *rule_cases(
        "reassociate",
        STATES,
        fires=[
            HEADS + "k = Transpose<perm=[0,2,3,1]>(c); y = MatMul(q, k)",
            HEADS + "v = Transpose<perm=[0,2,1,3]>(c); y = MatMul(p, v)",
            HEADS + "d = Transpose<perm=[0,2,1,3]>(c); k = Transpose<perm=[0,1,3,2]>(q); y = MatMul(d, k)",
        ],
        stays=HEADS + "k = Transpose<perm=[0,2,3,1]>(c); y = MatMul(many, k)",
    ),
    *rule_cases(
        "reassociate",
        "float[N,2,24,2] p, float[N,2,2,4] v, float[8,8] w, float[8] wb, float[H,3] a, float[3,W] b, float[W,2] c",
        fires=[
            "o = MatMul(p, v); t = Transpose<perm=[0,2,1,3]>(o); r = Reshape(t, [0,0,8]); y = MatMul(r, w)",
            "d = MatMul(a, b); y = MatMul(d, c)",
        ],
    ),
    *rule_cases(
        "einsum-is-product",
        "float[2,H,3,4] q, float[2,W,3,4] k, float[3,4,5] w, float[4,4] square",
        fires=[
            'y = Einsum<equation="bihd,bjhd->bhij">(q, k)',
            'y = Einsum<equation="bihd,hdo->bio">(q, w)',
            'y = Einsum<equation="bihd,bjhd->ih">(q, k)',
        ],
        stays='y = Einsum<equation="bihd,dd->bih">(q, square)',
    ),
    *rule_cases("tile-is-expand", "float[N,2,3] x", fires="y = Tile(x, [1,2,1])", stays="y = Tile(x, [1,2,2])"),
    *rule_cases(
        "repeats-are-rows",
        CACHE,
        fires=[
            "e = Expand(k, [1,1,2,1,1]); s = Shape<start=3>(k); n = Shape<end=1>(k); t = Concat<axis=0>(n, [4], s);"
            "r = Reshape(e, t); y = MatMul(q, r)",
            "r = Squeeze(one, [1]); e = Expand(r, [1,4,1,1]); y = MatMul(q, e)",
        ],
        stays="r = Squeeze(one, [1]); e = Expand(column, [1,1,1,3]); y = MatMul(e, r)",
    ),
    *rule_cases(
        "broadcast-is-rows",
        "float[N,4,H,3] q, float[N,1,3,W] k, float[N,4,3,W] each",
        fires="y = MatMul(q, k)",
        stays="y = MatMul(q, each)",
    ),
    *rule_cases(
        "scale-changes-sides",
        "float[N,H,3] q, float[N,W,3] k, float[3] w",
        fires="a = Mul(k, 0.5); t = Transpose<perm=[0,2,1]>(a); y = MatMul(q, t)",
        stays="a = Add(k, 0.5); t = Transpose<perm=[0,2,1]>(a); y = MatMul(q, t)",
    ),
]


@each(CASES)
def test_rule(case):
    case.check()


@pytest.mark.parametrize("repeat", ["Expand(u, [1,1,4,1,1])", "Tile(u, [1,1,4,1,1])"])
def test_grouped_queries_copy_and_scale_no_keys(repeat):
    before = model(
        "float[N,8,1,16] q, float[N,2,512,16] k",
        f"u = Unsqueeze(k, [2]); e = {repeat}; r = Reshape(e, [0,8,512,16]); t = Transpose<perm=[0,1,3,2]>(r);"
        "a = Mul(q, 0.5); b = Mul(t, 0.5); y = MatMul(a, b)",
    )
    after = eqsat_opt.optimize(before, target="portable").to_proto()
    assert_equivalent(before, after, BINDINGS)
    assert op_counts(after).keys().isdisjoint(["Expand", "Tile"])
    assert op_counts(after)["Mul"] == 1


@pytest.mark.parametrize(("queries", "projects"), [(2, False), (400, True)])
def test_few_queries_skip_projecting_the_states(queries, projects):
    before = model(
        "float[1,4,H,16] q, float[1,500,64] s, float[64,64] wk, float[64,64] wv, float[64] wb",
        "a = MatMul(s, wk); b = Reshape(a, [1,500,4,16]); k = Transpose<perm=[0,2,3,1]>(b); c = Mul(k, 0.01);"
        "d = MatMul(s, wv); e = Add(d, wb); f = Reshape(e, [1,500,4,16]); v = Transpose<perm=[0,2,1,3]>(f);"
        "g = MatMul(q, c); p = Softmax(g); y = MatMul(p, v)",
    )
    settings = {"input_shapes": {"q": (1, 4, queries, 16)}, "disable_rules": ["convolution"]}
    after = eqsat_opt.optimize(before, cost_model=FormulaCosts(), **settings).to_proto()
    assert_equivalent(before, after, BINDINGS)
    assert any(node.op_type == "MatMul" and node.input[0] == "s" for node in after.graph.node) == projects
