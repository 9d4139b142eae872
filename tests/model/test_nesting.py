import pytest

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import load
from eqsat_opt.shapes.analysis import infer_shapes, shape_of
from eqsat_opt.shapes.inference import Inference
from tests.support import parse

OPSETS = 'opset_import: ["" : 17, "local" : 1]'


def calling(callees, calls=1):
    """Function i calls `callees[i]` so many times, and one more function ends the chain."""
    bodies = [" ".join(f"a{k + 1} = local.f{callee}(a{k})" for k in range(calls)) for callee in callees]
    bodies.append(f"a{calls} = Neg(a0)")
    functions = (f'<domain: "local", {OPSETS}> f{i} (a0) => (a{calls}) {{ {body} }}' for i, body in enumerate(bodies))
    return parse(f"<ir_version: 8, {OPSETS}> g (float[3] x) => (y) {{ y = local.f0(x) }} {' '.join(functions)}")


def test_functions_nest_up_to_the_limit():
    infer_shapes(model := load(calling(range(1, 32))))
    assert shape_of(model.graph.outputs[0]) == (3,)


@pytest.mark.parametrize(
    ("callees", "calls", "cause"),
    [(range(1, 33), 1, "more than 32 deep"), ([1, 0], 1, "calls itself"), (range(1, 30), 2, "limit is 1,000,000")],
)
def test_more_is_refused(callees, calls, cause):
    with pytest.raises(EqsatError, match=cause):
        load(calling(callees, calls))


def test_nested_loops_that_grow_a_value_are_not_visited_exponentially(monkeypatch):
    depth, nodes = 12, "y12 = Neg(x12)"
    for i in reversed(range(depth)):
        signature = f"(int64 i{i}, bool c{i}, float[?,8] x{i + 1}) => (bool d{i}, float[?,8] z{i})"
        body = f"d{i} = Identity(c{i}) {nodes} z{i} = Concat<axis=0>(y{i + 1}, x0)"
        nodes = f"y{i} = Loop(n, c, x{i}) <body = body{i} {signature} {{ {body} }}>"
    model = load(parse(f"<ir_version: 8, {OPSETS}> g (float[2,8] x0, bool c, int64 n) => (y0) {{ {nodes} }}"))
    visits, visit = [], Inference.visit
    monkeypatch.setattr(Inference, "visit", lambda self, node: (visits.append(node), visit(self, node)))
    infer_shapes(model)
    rows, columns = shape_of(model.graph.outputs[0])
    assert rows != 2 and columns == 8 and len(visits) < 3 * depth**2
