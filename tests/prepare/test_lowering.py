"""Demands, through the whole pipeline."""

import onnx
import pytest

import eqsat_opt
from eqsat_opt.prepare.op_lists import read_ops
from tests.prepare.nodes import assert_same, model
from tests.support import assert_equivalent, op_counts, parse

NESTED = """<ir_version: 10, opset_import: ["": 20, "local": 1]>
g (float[N,4] x, bool c) => (float[N,4] y) <int64 trips = {2}, float[4] w = {1, 2, 3, 4}> {
    y = If(c) <
        then_branch = yes () => (float[N,4] a) { a = local.Act<slope=0.5>(x) },
        else_branch = no () => (float[N,4] b) {
            b = Loop(trips, "", x) <body = step (int64 i, bool go, float[N,4] v) => (bool on, float[N,4] n) {
                on = Identity(go)  m = Mish(v)  n = LayerNormalization(m, w)
            }>
        }>
}
<domain: "local", opset_import: ["": 20]>
Act <slope> (p) => (q) { h = HardSwish(p)  q = LeakyRelu<alpha: float = @slope>(h) }"""


def _optimized(before, **demands):
    return eqsat_opt.optimize(before, target="portable", **demands).to_proto()


def _kinds(graph):
    inner = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return {node.op_type for node in graph.node}.union(*map(_kinds, inner))


@pytest.mark.parametrize(
    "demands", [{"forbid": ["Mish", "Softplus", "HardSwish", "HardSigmoid", "LayerNormalization"]}, {"opset": 11}]
)
def test_bodies_and_functions_are_lowered(demands):
    after = _optimized(before := parse(NESTED), **demands)
    assert _kinds(after.graph).isdisjoint(["Mish", "HardSwish", "LayerNormalization", *demands.get("forbid", ())])
    assert not after.functions and [entry.domain for entry in after.opset_import] == [""]
    assert_equivalent(before, after)


def test_a_short_list_takes_identities_within_identities():
    allowed = ["Add", "Mul", "Div", "Relu", "Exp", "Log", "MatMul", "Reshape"]
    before = model("float[N,4] x, float[4,3] w, float[3] wb", "a = Gemm(x, w, wb); b = Mish(a); y = HardSwish(b)")
    after = _optimized(before, allow=allowed)
    assert op_counts(after).keys() <= set(allowed)
    assert_same(before, after, special=False)


def test_what_the_search_removes_is_not_lowered():
    before = model("float[N,3,4,4] x, float[2,3,1,1] w", "c = Conv(x, w); y = Mul(c, 0.3)")
    assert op_counts(_optimized(before, forbid="Mul")) == {"Conv": 1}


def test_an_older_opset_gets_an_older_format():
    assert _optimized(model("float[N,4] x", "y = Gelu(x)", 20), opset=11).ir_version == 6


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize(
    "body",
    [
        "u = Unsqueeze(x, [2,4]); e = Expand(u, [1,1,2,1,3]); y = Reshape(e, [0,6,12])",
        "u = Unsqueeze(x, [2,4]); e = Tile(u, [1,2,2,1,3]); y = Reshape(e, [0,12,12])",
        "u = Unsqueeze(x, [2,4]); v = Unsqueeze(x, [1,3]); m = Mul(u, v); y = ReduceSum<keepdims=0>(m, [2,3])",
        'u = Reshape(x, [0,3,2,1,2]); y = Einsum<equation="nabcd,nebcd->nae">(u, u)',
    ],
)
def test_ops_stay_within_a_rank(body, rank):
    before = model("float[N,3,4] x", body)
    after = _optimized(before, max_rank=rank)
    values = onnx.shape_inference.infer_shapes(after, data_prop=True).graph.value_info
    assert max(len(value.type.tensor_type.shape.dim) for value in values) <= rank
    assert_same(before, after, special=False, empty=False)


@pytest.mark.parametrize(("depth", "group"), [(1, 1), (2, 1), (2, 2)])
def test_a_conv_that_spans_the_depth_has_rank_4(depth, group):
    conv = f"Conv<group={group}, pads=[0,1,0,0,0,2], strides=[2,1,2]>(v, w, wb)"
    body = f"v = Reshape(x, [0,4,{depth},3,4]); c = {conv}; y = Flatten(c)"
    before = model(f"float[N,{48 * depth}] x, float[2,{4 // group},{depth},2,2] w, float[2] wb", body)
    after = _optimized(before, max_rank=4)
    assert max(len(weight.dims) for weight in after.graph.initializer) == 4
    assert_same(before, after, special=False)


def test_a_refusal_names_what_is_in_the_way_and_no_more():
    body = "a = Erf(x); t = Transpose(a); r = Relu(t); b = Transpose(r); c = Gelu(b); d = HardSwish(c); y = Erf(d)"
    with pytest.raises(eqsat_opt.EqsatError) as refusal:
        _optimized(model("float[N,4] x", body), forbid=["Erf", "Gelu", "HardSwish", "Transpose"])
    assert str(refusal.value) == (
        "found no graph that meets the demands: Erf is forbidden (the one that gives 'a', the one that gives 'y'); "
        "Gelu is forbidden, and its other forms need Erf (the one that gives 'c')"
    )


def test_a_refusal_of_an_opset_says_why():
    before = model("float[N,4] x, int64[1] axes", "s = ReduceSum(x, axes); y = Size(s)")
    with pytest.raises(eqsat_opt.EqsatError, match=r"found no graph.*ReduceSum computes its axes"):
        _optimized(before, opset=11)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "Abs\r\nconv\r\n\r\n# Erf\r\nRelu  # since 2.1\r\n",
        "Not all ops are listed.\n- `Abs`\n* Conv (2-D only, no Pad)\n1. Relu\n",
        "| Operator | Supported | Notes |\n|---|---|---|\n| Abs | Y |\n| [Conv](url) | Y | Pad |\n| Erf | N |\n|Relu|",
        "Op,Supported\nAbs,yes\nConv,yes\nErf,no\nRelu,yes",
        '["Abs", "Conv",\n "Relu"]',
        "ai.onnx:Abs\nonnx::Conv\nai.onnx;13;Relu",
        "Abs Conv Relu",
    ],
)
def test_lists_as_vendors_publish_them(tmp_path, text, encoding):
    (path := tmp_path / "ops.txt").write_bytes(text.encode(encoding))
    assert {kind for kind in read_ops(path) if onnx.defs.has(kind)} == {"Abs", "Conv", "Relu"}


def test_a_domain_may_be_left_out_where_that_is_clear():
    kinds = {"Gelu", "com.microsoft.BiasGelu", "ai.onnx.ml.ZipMap", "SimplifiedLayerNormalization"}
    assert read_ops([kind.rpartition(".")[2] for kind in kinds]) == kinds


@pytest.mark.parametrize(("item", "cause"), [("Rellu", "did you mean Relu"), ("absent.txt", "can't read")])
def test_bad_lists(item, cause):
    with pytest.raises(eqsat_opt.EqsatError, match=cause):
        read_ops([item])


def test_a_file_without_ops_is_refused(tmp_path):
    (path := tmp_path / "ops.txt").write_text("nothing here\n")
    with pytest.raises(eqsat_opt.EqsatError, match="not a list of ONNX ops"):
        read_ops(path)
