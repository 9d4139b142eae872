"""The layout algebra as a whole: under the portable formula, the Transposes and Reshapes that stay are needed."""

import pytest

import eqsat_opt
from tests.rules.cases import BINDINGS, model
from tests.support import assert_equivalent, op_counts

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
IMAGE = "float[N,4,4,4] x"


def assert_leaves(inputs, body, opset=17, transposes=0, reshapes=0, **settings):
    before = model(inputs, body, opset)
    after = eqsat_opt.optimize(before, target="portable", check=False, **settings).to_proto()
    assert_equivalent(before, after, BINDINGS)
    counts = op_counts(after)
    assert counts["Transpose"] <= transposes, counts
    assert sum(counts[op_type] for op_type in RESHAPES) <= reshapes, counts
    return counts


@pytest.mark.parametrize(
    ("opset", "weights", "body"),
    [
        (6, "", "b = Relu(a)"),
        (6, "", "b = ReduceMean<axes=[1,2]>(a)"),
        (7, "", "b = Upsample<scales=[1.0,2.0,2.0,1.0]>(a)"),
        (9, "", "b = Slice<starts=[1,0], ends=[3,2], axes=[1,3]>(a)"),
        (9, "", "b = Pad<pads=[0,1,2,0,0,0,1,0]>(a)"),
        (9, "", "b, i = TopK<k=2>(a)"),
        (11, "", "b = Softmax<axis=1>(a)"),
        (11, "", "b = Clip(a, 0.0, 0.5)"),
        (13, "", "b = Dropout(a)"),
        (13, "", "b = Hardmax(a)"),
        (13, "", "b = CumSum(a, -1)"),
        (13, "", "b = Tile(a, [1,2,1,3])"),
        (13, "", "b = LpNormalization(a)"),
        (13, "", "b = Gather<axis=2>(a, [3,0,0])"),
        (13, "", "c = ReduceMax<axes=[1]>(a); b = Expand(c, [1,3,1,1])"),
        (13, "", "c = ReduceSum<keepdims=0>(a, [1]); b = Unsqueeze(c, [1])"),
        (13, "", "c = Shape(a); d = Expand(1.5, c); b = Sub(d, a)"),
        (13, "", "c = ArgMax<axis=3>(a); b = GatherElements<axis=3>(a, c)"),
        (13, "", 'b = Resize<mode="linear">(a, , [1.0,2.0,2.0,1.0])'),
        (13, ", float[4] w", "b = PRelu(a, w)"),
        (
            13,
            ", float[4] w, int8[4] wz",
            "q = QuantizeLinear<axis=3>(a, w, wz); b = DequantizeLinear<axis=3>(q, w, wz)",
        ),
        (13, ", float[4,3] w", 'b = Einsum<equation="nhwc,cd->nhwd">(a, w)'),
        (13, ", float[4,3] w", "b = MatMul(a, w)"),
        (13, ", float[4] w, float[4] wb", "b = BatchNormalization(a, w, wb, wb, w)"),
        (18, "", "b = Pad(a, [1,2], , [-2])"),
        (18, "", "b = Resize<axes=[1,2]>(a, , , [8,8])"),
        (18, "", "c, d = Split<axis=3, num_outputs=2>(a); b = Mul(c, d)"),
    ],
)
def test_transposes_around_an_op_cancel(opset, weights, body):
    assert_leaves(IMAGE + weights, f"a = Transpose<perm=[0,2,3,1]>(x); {body}; y = Transpose<perm=[0,3,1,2]>(b)", opset)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (
            "float[2,3,4] x, int64[2,2] i",
            "a = Transpose<perm=[2,0,1]>(x); b = Gather<axis=0>(a, i); y = Transpose<perm=[2,3,0,1]>(b)",
        ),
        ("float[N,3,4] x", "a = Transpose<perm=[2,0,1]>(x); y = ReduceSum<keepdims=0>(a, [0])"),
        ("float[N,3,4] x", "a = Transpose<perm=[2,0,1]>(x); y = ReduceMax<keepdims=0>(a)"),
        ("float[3,4] x, float[5,3] z, float[5] w", "a = Transpose(x); b = Transpose(z); y = Gemm<alpha=0.5>(a, b, w)"),
        ("float[3,4] x, float[5,3] z", "a = Transpose(x); b = Transpose(z); y = MatMul(a, b)"),
        ("float[3,4] x, float[5,4] z", "a = Gemm<transB=1>(x, z); y = Transpose(a)"),
        (
            "float[N,H,4] x, float[4] w",
            "a = Transpose<perm=[1,0,2]>(x); b = LayerNormalization(a, w); y = Transpose<perm=[1,0,2]>(b)",
        ),
        (
            "float[N,3,4,5] x, float[4,5] w",
            "a = Transpose<perm=[1,0,2,3]>(x); b = LayerNormalization<axis=2>(a, w); y = Transpose<perm=[1,0,2,3]>(b)",
        ),
        (
            "float[N,3,4,5] x, float[3] w",
            "a = Transpose<perm=[0,1,3,2]>(x); b = InstanceNormalization(a, w, w); y = Transpose<perm=[0,1,3,2]>(b)",
        ),
        (
            "float[N,3,H,W] x",
            "a = Transpose<perm=[0,1,3,2]>(x); b = MaxPool<kernel_shape=[2,1]>(a); y = Transpose<perm=[0,1,3,2]>(b)",
        ),
        ("float[N,H,W,3] x", "a = Transpose<perm=[0,3,1,2]>(x); b = GlobalAveragePool(a); y = Flatten(b)"),
        (
            "float[N,H,4] x, float[4,3] w, float[3] wb",
            "a = Reshape(x, [-1,4]); b = Gemm(a, w, wb); s = Shape<end=2>(x); t = Concat<axis=0>(s, [3]); "
            "y = Reshape(b, t)",
        ),
        ("float[N,H,4] x", "a = Reshape(x, [0,0,2,2]); b = Tanh(a); y = Reshape(b, [0,0,4])"),
        ("float[N,4,H] x", "a = Unsqueeze(x, [2]); b = AveragePool<kernel_shape=[1,2]>(a); y = Squeeze(b, [2])"),
        ("float[N,8,H,W] x", "a = DepthToSpace<blocksize=2>(x); b = Relu(a); y = SpaceToDepth<blocksize=2>(b)"),
        (
            "float[N,4] x, int8[3,4] w, float[3] ws, int8[3] wz",
            "a = DequantizeLinear<axis=0>(w, ws, wz); b = Transpose(a); y = MatMul(x, b)",
        ),
        (
            "float[N,4,3,3] x, int8[2,4] w, float[2] ws, int8[2] wz",
            "a = DequantizeLinear<axis=0>(w, ws, wz); b = Unsqueeze(a, [2,3]); y = Conv(x, b)",
        ),
        (
            "float[N,4,3,3] x, float[6,4,1,1] w, float[6,1,3,3] wd, float[2,6,1,1] wo",
            "a = Conv(x, w); r = Relu(a); b = Reshape(r, [0,2,3,3,3]); c = Transpose<perm=[0,2,1,3,4]>(b); "
            "d = Reshape(c, [0,6,3,3]); e = Conv<group=6>(d, wd); y = Conv(e, wo)",
        ),
        (
            "float16[N,3,4] x, float16[3] w",
            "a = Transpose<perm=[0,2,1]>(x); b = Mul(a, w); y = Transpose<perm=[0,2,1]>(b)",
        ),
    ],
)
def test_no_view_stays(inputs, body):
    assert_leaves(inputs, body)


@pytest.mark.parametrize(
    "body",
    [
        "a = Split<axis=0>(x); y = Relu(a)",
        "a = Slice(x, [0,0], [9223372036854775807,9223372036854775807]); y = Relu(a)",
        "s = Shape(x); a = Slice(x, [0,0,0], s); y = Relu(a)",
        "a, b, c = Split<axis=2>(x); d = Concat<axis=2>(a, b, c); y = Relu(d)",
        "a, b = Split<axis=1>(x); d = Concat<axis=1>(a, b); y = Relu(d)",
        "a = Slice(x, [0], [2], [2]); b = Slice(x, [2], [6], [2]); d = Concat<axis=2>(a, b); y = Relu(d)",
    ],
)
def test_selections_of_everything_vanish(body):
    assert assert_leaves("float[N,H,6] x", body) == {"Relu": 1}


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("max_rank", [None, 4])
def test_forbidden_depth_to_space_is_decomposed(mode, max_rank):
    body, demands = (
        f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)',
        {"forbid": ["DepthToSpace"], "max_rank": max_rank},
    )
    counts = assert_leaves("float[N,8,H,W] x", body, transposes=2 if max_rank else 1, reshapes=3, **demands)
    assert "DepthToSpace" not in counts
