import eqsat_opt
from tests.support import assert_equivalent, model


def test_sizes_get_names_that_an_earlier_run_has_not_used():
    body = "a = Mul(x, k) y = DepthToSpace<blocksize=2>(a)"
    before = model("(float[N,8,H,W] x) => (float[N,2,A,B] y)", body, k=(8, 1, 1))
    before.graph.initializer[0].name = before.graph.node[0].input[1] = "dims/constant"
    before.graph.node[0].name = "dims/Shape"
    result = eqsat_opt.optimize(before, target="portable", forbid=["DepthToSpace"], check=False)
    assert_equivalent(before, result.to_proto())
