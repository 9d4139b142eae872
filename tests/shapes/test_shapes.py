import numpy as np
import onnx_ir as ir
import pytest

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import clone, to_proto
from eqsat_opt.model.interface import finish
from eqsat_opt.shapes.algebra import atom
from eqsat_opt.shapes.analysis import contents_of, infer_shapes, shape_of, typical_sizes
from eqsat_opt.shapes.dim_arithmetic import DimBuilder
from eqsat_opt.shapes.dims import divide, evaluate, product
from tests.model.oracle import finished, noise, parse, run, value

N = atom("N")
CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}, int64[1] last = {-1},
    int64[1] back = {-3}, int64[1] end = {9223372036854775807}, int64[1] start = {-9223372036854775807},
    int64 s0 = {0}, int64 s2 = {2}, int64[8] pads = {0, 0, 1, 2, 0, 0, 0, 3}, float[4] scales = {1, 1, 0.5, 1.5},
    float[1,2,1,2] w = {1, 2, 3, 4}, float[2,1,2,1] wt = {1, 2, 3, 4}>"""


def analysed(text, **options):
    model = parse(text, **options)
    infer_shapes(model)
    return model


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, one, three, two)",
        "y = Slice(x, back, end, three, two)",
        "y = Slice(x, one, last, two)",
        "y = Slice(x, last, start, two, back)",
        "s = Shape<start=3>(x) y = Slice(x, zero, s, two)",
        "p = Pad(x, pads) y = Concat<axis=3>(p, p, p)",
        "y = Conv<strides=[2,3], pads=[1,1,0,2], dilations=[1,2]>(x, w)",
        'y = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, w)',
        "y = ConvTranspose<strides=[2,3], output_padding=[1,0], pads=[0,0,1,0]>(x, wt)",
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
        "y = Resize(x, , scales)",
        "t = Transpose<perm=[0,1,3,2]>(x) r = ReduceSum(x, two) q = ReduceSum(t, three) y = Add(r, q)",
        "r = ReduceSum(x, three) c = Slice(r, zero, one, two) y = Add(c, r)",
        "r = ReduceSum(x, three) y = PRelu(r, x)",
        "s = Concat<axis=0>(zero, last, two) y = Reshape(x, s)",
        "s = Shape<start=2,end=3>(x) d = Sub(three, s) m = Mod(d, two) k = Add(m, s) y = ConstantOfShape(k)",
        "s = Shape(x) h = Gather(s, s2) r = Range(s0, h, s2) y = Cast<to=1>(r)",
        "s = Shape(x) e = Equal(s, last) k = Where(e, one, s) t = Tile(x, k) y = Flatten<axis=-1>(t)",
        "p = Pad(x, pads) y, z = Split<axis=3, num_outputs=2>(p)",
    ],
)
def test_sizes_follow_from_the_input_and_match_the_runtime(nodes):
    model = analysed(f"g (float[N,2,H,W] x) => (y) {CONSTANTS} {{ {nodes} }}")
    values = [output for node in model.graph for output in node.outputs]
    dims = [dim for output in values for dim in (*shape_of(output), *(contents_of(output) or ()))]
    builder = DimBuilder(model.graph, 18)
    assert all(map(builder.can_compute, dims))
    names = [builder.vector(dims).name, *(output.name for output in values)]
    for shape in [(1, 2, 2, 1), (2, 2, 7, 4), (3, 2, 4, 9)]:
        actual = run(finished(model), {"x": noise(*shape)}, names)
        expected = []
        for output in values:
            expected += [*actual[output.name].shape, *(actual[output.name].flat if contents_of(output) else ())]
        sizes = typical_sizes(model, {"x": shape}, None)
        assert [evaluate(dim, sizes) for dim in dims] == expected
        assert actual[names[0]].tolist() == expected


def test_either_symbol_may_be_the_one_that_broadcasts():
    model = analysed("g (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }")
    (dim,) = shape_of(value(model, "y"))
    for a, b in [(1, 5), (5, 1), (1, 0)]:
        assert evaluate(dim, typical_sizes(model, {"a": (a,), "b": (b,)}, None)) == a * b


def test_names_tie_no_sizes_together():
    model = parse("g (float[1] a, float[1] b) => (y) { y = Relu(a) }")
    declared = ir.Shape(["batch size", "?", -1, None, "H", "H", "2*N", "N"])
    model.graph.inputs[0].shape = model.graph.inputs[1].shape = declared
    for _ in range(2):
        infer_shapes(model)
        a, b = map(shape_of, model.graph.inputs)
        assert len({*a, *b}) == len(a + b) and divide(a[-2], a[-1]) is None
    finish(model)
    assert model.graph.inputs[0].shape == declared


@pytest.mark.parametrize(
    "nodes",
    [
        "y = SpaceToDepth<blocksize=2>(r)",
        """n = Shape<end=1>(r) h = Shape<start=2,end=3>(r) v = Shape<start=3>(r) a = Div(h, two) b = Div(v, two)
        s = Concat<axis=0>(n, three, a, two, b, two) y = Reshape(r, s)""",
        "v = Shape<start=3>(r) s = Concat<axis=0>(zero, zero, last, two, v) y = Reshape(r, s)",
    ],
)
def test_a_proven_multiple_holds_throughout(nodes):
    model = clone(analysed(f"g (float[N,3,H,W] x) => (y) {CONSTANTS} {{ r = Relu(x) {nodes} }}"))
    x, y = shape_of(value(model, "x")), shape_of(value(model, "y"))
    assert product(x) == product(y) and divide(x[2], 2) in y
    name = DimBuilder(model.graph, 18).vector(y).name
    results = run(finished(model), {"x": noise(2, 3, 4, 6)}, [name])
    assert tuple(results[name]) == results["y"].shape


def test_what_a_branch_proves_stays_inside_it():
    model = analysed("""g (float[1,1,H,W] x, bool c) => (y) { y = If(c) <
        then_branch = t () => (a) { a = SpaceToDepth<blocksize=2>(x) }, else_branch = e () => (b) { b = Relu(x) }> }""")
    assert shape_of(value(model, "x"))[2] == atom("H")
    assert shape_of(value(model, "y"))[0] == 1 and shape_of(value(model, "y"))[2] != atom("H")


def test_declarations_count_only_for_unknown_ops():
    model = analysed(
        "g (float[N,3] x) => (float[7,7] y) <float[5] a, float[N,4] b> { a = Relu(x) b = local.F(a) y = Neg(b) }"
    )
    a, b, y = (shape_of(value(model, name)) for name in "aby")
    assert a == (N, 3) and b == y and b[0] != N and b[1] == 4
    finish(model)
    assert [info.name for info in to_proto(model).graph.value_info] == ["b"]
    assert model.graph.outputs[0].shape == ir.Shape([7, 7])


def test_data_dependent_sizes_come_from_a_run_or_a_guess():
    model = analysed("g (float[N] x) => (y) { i = NonZero(x) y = Concat<axis=1>(i, i) }")
    _, count = shape_of(value(model, "y"))
    assert not DimBuilder(model.graph, 18).can_compute(count)

    def runs(names):
        results = run(finished(model), {"x": np.float32([1, 0, 2, 3])}, names)
        return [results[name] for name in names]

    def fails(names):
        raise EqsatError("no runtime")

    assert evaluate(count, typical_sizes(model, {"x": (4,)}, runs)) == 6
    assert evaluate(count, typical_sizes(model, {"x": (4,)}, fails)) > 0
