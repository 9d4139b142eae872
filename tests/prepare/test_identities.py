"""Every identity is applied to each node that it fits, and every node is spelled at older opsets."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from eqsat_opt.model.graphs import remove_dead
from eqsat_opt.ops import kind_of
from eqsat_opt.prepare.conversion import convert_opset
from eqsat_opt.prepare.demands import NO_DEMANDS, Unmet
from eqsat_opt.prepare.identities import IDENTITIES
from eqsat_opt.prepare.replacing import Replacer
from eqsat_opt.shapes.analysis import infer_shapes
from tests.prepare.nodes import assert_same, finished, model
from tests.support import run

X, AB, IJ = "float[N,T,4] x", "float[N,T,4] a, float[T,1] b", "int32[N,T,4] a, int32[T,1] b"
BOOLS, IMAGE, FIXED = "bool[N,T,4] a, bool[T,1] b", "float[N,4,T,3] x", "float[N,4,5,3] x"


class Case(NamedTuple):
    inputs: str
    body: str
    oldest: int = 11
    """It must convert to this opset, and to those between."""
    opset: int = 21
    arrays: tuple = ()
    special: bool = True
    """Off where runtimes themselves have no one answer for NaN or infinities."""
    empty: bool = True

    @property
    def model(self):
        return model(self.inputs, self.body, self.opset, **dict(self.arrays))


def given(**arrays):
    return tuple((name, np.array(values)) for name, values in arrays.items())


def grid(*lines):
    return np.stack(np.meshgrid(*lines, indexing="ij"), -1)


_COUNTED = """s = Shape(x); n = Gather(s, 0); r = Range(0, n, 1); c = Unsqueeze(r, [1,2]); d = Expand(c, [1,2,1]);
    e = Shape(d); f = Reshape([3,1], [2,1]); g = Expand(f, e); h = Concat<axis=-1>(d, g);"""
_UNARY = """Abs Ceil Cosh Elu Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu
    Sigmoid Sinh Size Softplus Tan Tanh"""
_BINARY = "Add Sub Mul Div Max Min Sum Mean Equal Less GreaterOrEqual"
_ON_INTEGERS = "Max Min Equal Greater LessOrEqual Mod Mod<fmod=1>"
_REDUCTIONS = "L1 L2 LogSum Max Mean Min Sum SumSquare LogSumExp"
CASES = [
    *(Case(X, f"y = {kind}(x)", 9) for kind in _UNARY.split()),
    *(Case(AB, f"y = {kind}(a, b)", 9) for kind in _BINARY.split()),
    *(Case(IJ, f"y = {kind}(a, b)", 9) for kind in _ON_INTEGERS.split()),
    *(Case(BOOLS, f"y = {kind}(a, b)", 7) for kind in ("And", "Or", "Xor", "Equal")),
    *(
        Case(X, f"y = Reduce{kind}<keepdims=0>(x, [-2])", 7, special=kind not in "Max Min LogSumExp")
        for kind in _REDUCTIONS.split()
    ),
    *(Case(X, f"y = Pow(x, {power})", 7) for power in ("2.0", "3.0", "-5.0", "3")),
    *(Case(X, f"y = Pow(x, {power})", 7, special=False) for power in ("0.5", "-0.5", "1.3")),
    Case(X, "y = Pow(2.0, x)", 7),
    Case(X, "y = Sqrt(x)", 7, special=False),
    Case(X, "y = Sign(x)", 9),
    Case(X, "y = Max(x, 0.5)", 7),
    Case(X, "y = Clip(x, 0.0, 6.0)", 7),
    Case("int32[N,T] x, int32 low", "y = Clip(x, low)", 9),
    Case("int8[N,T] a, int8[N,T] b", "y = Mul(a, b)", 7),
    Case(X, "y = PRelu(x, [0.1,-0.2,0.3,2.0])", 7),
    Case(X, 'y = Gelu<approximate="tanh">(x)', 7),
    Case("bool[N,T] x", "y = Not(x)", 7),
    Case(f"bool[N,1,4] c, {AB}", "y = Where(c, a, b)"),
    Case("bool[N,T] c", "y = Where(c, 0.5, -3.0)", 7),
    Case("bool[N,T] c, bool[T] a, bool[N,1] b", "i = Cast<to=2>(a); j = Cast<to=2>(b); y = Where(c, i, j)", 7),
    Case(X, "y = ReduceSumSquare<noop_with_empty_axes=1>(x)", 7),
    Case(FIXED, "y = GlobalAveragePool(x)", 7),
    Case(FIXED, "y = GlobalMaxPool(x)", 7, special=False),
    Case(X, "r = Round(x); y = ArgMax<axis=-1, select_last_index=1>(r)", special=False),
    Case(X, "y = Softmax<axis=1>(x)", 7, special=False),
    Case(X, "y = LogSoftmax<axis=1>(x)", 7, 11, special=False),
    Case(FIXED, "y = Hardmax<axis=1>(x)", 7, special=False),
    Case(FIXED, "y = CumSum<exclusive=1, reverse=1>(x, 2)", 7),
    Case(FIXED, "y = CumSum(x, -2)", 7),
    Case("int64[N,T] i", "y = OneHot<axis=1>(i, 3, [0.5,2.0])", 9),
    Case(f"{X}, float[4] w, float[4] wb", "y, y1, y2 = LayerNormalization(x, w, wb)", 7),
    Case("float16[N,T,4] x, float16[4] w", "y = LayerNormalization(x, w)", 7),
    Case(f"{X}, float[4] w", "y = RMSNormalization(x, w)", 7, 23),
    Case(f"{IMAGE}, float[4] w, float[4] wb", "y = InstanceNormalization(x, w, wb)", 7, empty=False),
    Case(
        f"{IMAGE}, float[4] w, float[4] wb",
        "y = GroupNormalization<num_groups=2>(x, w, wb)",
        special=False,
        empty=False,
    ),
    Case(f"{IMAGE}, float[4] w, float[4] wb", "y = BatchNormalization(x, w, wb, w, wb)", 7),
    Case(X, "r = Relu(x); y = LpNormalization(r)", 7, special=False),
    Case(IMAGE, "y = LRN<size=3, alpha=0.5>(x)", 7, special=False, empty=False),
    Case(
        "float[T,N] x, float[4,T] b, float[4] c",
        "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, b, c)",
        7,
        empty=False,
    ),
    Case(f"{X}, float[4,3] w", "y = MatMul(x, w)", 7),
    Case("float[N,4,T] a, float[N,T,3] b", "y = MatMul(a, b)", 7),
    Case(IMAGE, "y = MeanVarianceNormalization<axes=[0,2,3]>(x)", special=False, empty=False),
    Case("float[2,4,5] a, float[1,5,3] b", "y = MatMul(a, b)", 7),
    Case("float[N,T,T] a, float[T,3] b", 'y = Einsum<equation="nii,ik->kn">(a, b)', empty=False),
    Case("float[N,T,2,3] a, float[N,T,2,3] b", 'y = Einsum<equation="nqhd,nkhd->nhqk">(a, b)', empty=False),
    Case("float[N,T,2] a, float[3,N,T] b", 'y = Einsum<equation="nth,knt->hk">(a, b)', empty=False),
    Case(X, "y = Flatten<axis=-1>(x)", 7),
    Case(X, "y = Unsqueeze(x, [-1,1])", 7),
    Case("float[N,1,T] x", "y = Squeeze(x, [-2])", 7),
    Case(X, "s = Shape<start=1>(x); y = ConstantOfShape(s)", 9),
    Case(f"{X}, float[T,N,4] b", "s = Shape(b); y = Reshape<allowzero=1>(x, s)", 9),
    Case(X, "n = Size(x); y = Range(3, n, 2)"),
    Case(X, "n = Size(x); f = Cast<to=1>(n); y = Range(f, 0.5, -2.5)"),
    Case("float[N,1,4] x", "y = Expand(x, [2,1,3,4])", 7),
    Case("float[1,T] x, float[N,T] b", "s = Shape(b); y = Expand(x, s)", 9),
    Case(X, "y = Tile(x, [2,1,3])", 7),
    Case(X, "y = Tile(x, [1,1,3])", 7),
    Case(X, "y = Pad(x, [1,2,-1,1], 0.5, [-1,1])", 7, empty=False),
    Case(X, "y = Pad(x, [0,0,-5,0,0,3], 0.5)", 7, empty=False),
    Case(IMAGE, "y = Pad(x, [0,0,1,0,0,0,2,1])", 7, empty=False),
    *(Case(X, f'y = Pad<mode="{mode}">(x, [0,2,1,0,1,3])', 7, empty=False) for mode in ("edge", "reflect")),
    Case(X, 'y = Pad<mode="wrap">(x, [0,0,2,0,0,3])', 7),
    Case(X, 'y = Pad<mode="wrap">(x, [0,1,0,0,1,0])', empty=False),
    Case("float[N,T,4] a, float[N,T,2] b", "y = Concat<axis=-1>(a, b, a)", 7, empty=False),
    Case(X, "y, y1 = Split<axis=1, num_outputs=2>(x)"),
    Case(X, "y, y1 = Split<axis=-1>(x, [1,3])", 7),
    Case(X, "y = Slice(x, [-2,9], [99,-99], [1,-1], [1,-2])"),
    Case(X, "y = Slice(x, [1], [-1], [-1])", 7),
    Case(X, "y = Trilu<upper=0>(x, -1)"),
    Case(X, "y = Gather<axis=1>(x, k)", 9, arrays=given(k=[[2, 1, 0], [-2, -1, 1]])),
    Case(f"{X}, int64 i", "y = Gather<axis=-1>(x, i)", 9),
    Case(f"{X}, int64[N,T,3] i", "y = GatherElements<axis=-1>(x, i)"),
    Case("float[3,4] x", "y = GatherElements<axis=1>(x, k)", 7, arrays=given(k=[[3, -1, 0]] * 2)),
    Case("float[3,4] x", "y = GatherElements<axis=0>(x, k)", 7, arrays=given(k=[[2, -1, 0], [1, 0, 0]])),
    Case(f"{X}, int64[N,2,1] i", "y = GatherND<batch_dims=1>(x, i)", empty=False),
    Case(FIXED, "y = GatherND(x, k)", 7, arrays=given(k=grid([0], [3, -2], [1, 4, 0]).transpose(2, 0, 1, 3))),
    Case(FIXED, f"{_COUNTED} y = GatherND(x, h)", empty=False),
    Case(f"{FIXED}, float[N,2,5,3] u", f"{_COUNTED} y = ScatterND(x, h, u)", empty=False),
    Case("float[3,6,T] x, float[2,3,T] u", "y = ScatterND(x, k, u)", 7, arrays=given(k=grid([1, 2], [0, 2, -2]))),
    Case(
        "float[3,6] x, float[3] u",
        'y = ScatterND<reduction="add">(x, k, u)',
        7,
        arrays=given(k=[[0, 1], [2, 2], [1, -1]]),
    ),
    Case(
        "float[3,T] x, float[4,T] u",
        'y = ScatterND<reduction="add">(x, k, u)',
        7,
        arrays=given(k=[[2], [0], [-1], [2]]),
    ),
    Case("float[T,4] x, float[2,4] u", "y = ScatterND(x, k, u)", 7, arrays=given(k=[[-2], [-1]])),
    Case("float[3,4] x, float[2,2] u", "y = ScatterElements<axis=1>(x, k, u)", 9, arrays=given(k=[[3, 0]] * 2)),
    Case(
        "float[3,4] x, float[2,2] u",
        'y = ScatterElements<reduction="mul">(x, k, u)',
        7,
        arrays=given(k=[[2, 0], [0, -2]]),
    ),
    Case(
        f"{IMAGE}, float[4,3,3,2] w, float[6] wb",
        "y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,3,1], output_padding=[1,0], dilations=[1,2]>(x,w,wb)",
        7,
        special=False,
        empty=False,
    ),
    Case(IMAGE, "y = AveragePool<kernel_shape=[2,2], pads=[1,0,0,1], count_include_pad=1>(x)", 7, empty=False),
    Case(IMAGE, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,1]>(x)", 7, empty=False),
    Case(f"{IMAGE}, float[2,4,1,1] w, float[2] wb", "y = Conv(x, w, wb)", 7),
    Case(FIXED, "y = ReduceProd<keepdims=0>(x, [1,-1])", 7),
    Case(IMAGE, 'y = Resize<axes=[2,3]>(x, "", [2.0,3.0])', empty=False),
    Case(
        IMAGE,
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", [1.0,1.0,2.0,2.0])',
        7,
        empty=False,
    ),
    *(
        Case(
            FIXED,
            f'y = Resize<mode="{mode}", coordinate_transformation_mode="{place}", axes=[2,3]>(x, "", "", [8,2])',
            9,
            special=False,
            empty=False,
        )
        for mode in ("nearest", "linear")
        for place in ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
    ),
    Case(FIXED, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', 7),
    Case(
        X,
        "y = QuantizeLinear<axis=-1>(x, [0.1,0.2,0.3,0.4], z)",
        9,
        arrays=given(z=np.int8([1, 0, -3, 5])),
        special=False,
    ),
    Case("int8[N,4] x", "y = DequantizeLinear(x, [0.1,0.2,0.3,0.4], z)", 7, arrays=given(z=np.int8([1, 0, -3, 5]))),
]


def _runtime_case(call, outputs="y"):
    header = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    declared = ", ".join(f"float[N,T,2] {name}" for name in outputs.split(", ") if name != '""')
    weights = "<float[2] w = {1, 2}, float[2] b = {0.5, -1}, float[2,2] m = {1, 2, 3, 4}>"
    text = (
        f"{header} g (float[N,T,2] x, float[N,T,2] s) => ({declared}) {weights} {{ {outputs} = com.microsoft.{call} }}"
    )
    return onnx.parser.parse_model(text)


RUNTIME_CASES = [
    *map(_runtime_case, ["Gelu(x)", "FastGelu(x, b)", "BiasGelu(x, b)", "QuickGelu(x)"]),
    _runtime_case("FusedMatMul<transB=1, alpha=0.5>(x, m)"),
    _runtime_case("SkipLayerNormalization(x, s, w, b, w)"),
    _runtime_case("SkipSimplifiedLayerNormalization(x, s, w)", 'y, "", "", total'),
]


def _applied(before):
    """Each identity that fits the last node, and the model that it gives."""
    for identity in IDENTITIES.get(kind_of(ir.from_proto(before).graph[-1]), ()):
        after = ir.from_proto(before)
        replacer = Replacer(after, after.opset_imports[""], NO_DEMANDS, lambda g: IDENTITIES.get(g.kind, ()))
        if replacer.apply(after.graph[-1], infer_shapes(after), identity):
            remove_dead(after.graph)
            yield identity, finished(after)


@cache
def _results(case):
    return dict(_applied(CASES[case].model))


@pytest.mark.parametrize("place", range(len(CASES)), ids=lambda place: CASES[place].body[-50:])
def test_identities_hold(place):
    case = CASES[place]
    for identity, after in _results(place).items():
        print(identity.__name__)
        assert_same(case.model, after, case.special, case.empty)


@pytest.mark.parametrize("before", RUNTIME_CASES, ids=lambda before: before.graph.node[0].op_type)
def test_ops_of_onnx_runtime_become_standard(before):
    ((_, after),) = _applied(before)
    assert not any(node.domain for node in after.graph.node)
    assert_same(before, after, special=False, empty=False)


def test_every_identity_is_tested():
    tested = {identity for place in range(len(CASES)) for identity in _results(place)}
    tested |= {identity for before in RUNTIME_CASES for identity, _ in _applied(before)}
    untested = {identity.__name__ for listed in IDENTITIES.values() for identity in listed if identity not in tested}
    assert untested == {"expm1", "log1p", "where_as_logic"}  # ONNX Runtime lacks these ops, so numpy tests them.


@pytest.mark.parametrize("kind", ["Expm1", "Log1p"])
def test_small_arguments_keep_their_digits(kind):
    x = np.float32([1e-20, -1e-9, 0, 0.3, -0.7, -1, -2, 50, np.nan, np.inf, -np.inf])
    convert_opset(after := ir.from_proto(model("float[11] x", f"y = {kind}(x)", 29)), 17)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(finished(after), {"x": x})[0], getattr(np, kind.lower())(x), rtol=1e-5)


def test_a_choice_of_booleans():
    ((_, after), *_) = _applied(model("bool[8] c, bool[8] a, bool[8] b", "y = Where(c, a, b)"))
    feeds = dict(zip("cab", np.indices([2, 2, 2]).reshape(3, 8).astype(bool), strict=True))
    np.testing.assert_array_equal(run(after, feeds)[0], np.where(*feeds.values()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.body[-50:])
def test_older_opsets(case):
    for opset in (opset for opset in (17, 12, 11, 9, 7) if opset < case.opset):
        with suppress(Unmet if opset < case.oldest else ()):
            convert_opset(after := ir.from_proto(case.model), opset)
            assert after.opset_imports[""] == opset
            print(opset)
            assert_same(case.model, finished(after), case.special, case.empty)
