"""Each kind of clutter goes, and what only looks like it stays."""

import numpy as np
import pytest

import eqsat_opt
from tests.prepare.nodes import assert_same, model
from tests.support import op_counts

X, FIXED = "float[N,T,4] x", "float[2,3,4] x"
_ONES = "s = Shape(x); n = Gather(s, [0,1]); o = ConstantOfShape<value=int64[1] {1}>(n);"
_COUNTED = "s = Shape(x); n = Gather(s, 0); r = Range(0, n, 1);"
_EVERYWHERE = np.stack(np.meshgrid(range(2), range(3), indexing="ij"), -1)


def _left(inputs, body, **arrays):
    before = model(inputs, body, **arrays)
    after = eqsat_opt.optimize(before, target="portable", check=False).to_proto()
    assert_same(before, after, special="Cast" not in body)
    return op_counts(after)


@pytest.mark.parametrize(
    ("source", "chain", "casts"),
    [
        ("float16", "FLOAT FLOAT16", 0),
        ("float16", "DOUBLE FLOAT", 1),
        ("int8", "FLOAT INT32", 1),
        ("int32", "DOUBLE INT32", 0),
        ("bool", "FLOAT INT64 BOOL", 0),
        ("bool", "UINT8 BOOL", 0),
        ("int64", "INT32 INT8", 1),
        ("float", "FLOAT16 FLOAT", 2),
        ("int32", "FLOAT INT32", 2),
        ("int64", "DOUBLE INT64", 2),
        ("int8", "UINT8 INT32", 2),
        ("float", "INT32 FLOAT", 2),
    ],
)
def test_casts(source, chain, casts):
    numbers = {"FLOAT": 1, "UINT8": 2, "INT8": 3, "INT32": 6, "INT64": 7, "BOOL": 9, "FLOAT16": 10, "DOUBLE": 11}
    steps = [f"t{place + 1} = Cast<to={numbers[name]}>(t{place});" for place, name in enumerate(chain.split())]
    assert _left(f"{source}[N,T] t0", f"{' '.join(steps)} y = Transpose(t{len(steps)})")["Cast"] == casts


def test_casts_around_moves():
    body = "a = Cast<to=1>(x); b = Transpose(a); c = Slice(b, [1], [3], [0]); y = Cast<to=10>(c)"
    assert "Cast" not in _left("float16[N,T,4] x", body)


@pytest.mark.parametrize(
    "body",
    [
        "q = SplitToSequence<axis=-1>(x, 3); y = SequenceAt(q, -1)",
        "q = SplitToSequence<axis=2>(x, [1,3]); a = SequenceAt(q, 0); b = SequenceAt(q, 1); y = Mul(a, b)",
        "q = SplitToSequence<axis=2, keepdims=0>(x); y = ConcatFromSequence<axis=0, new_axis=1>(q)",
        "q = SplitToSequence<axis=2>(x); y = SequenceLength(q)",
        """r = Relu(x); q = SequenceEmpty(); p = SequenceInsert(q, x); o = SequenceInsert(p, r, 0);
        a = SequenceAt(o, 0); y = Reshape(a, [-1])""",
        "r = Relu(x); q = SequenceConstruct(x, r, x); p = SequenceErase(q, 0); y = ConcatFromSequence<axis=-1>(p)",
        "q = SplitToSequence<axis=1, keepdims=0>(x); y = SequenceAt(q, -1)",
    ],
)
def test_sequences(body):
    assert not any("Sequence" in kind for kind in _left(X, body))


def test_a_sequence_of_unknown_length_stays():
    assert "SequenceLength" in _left(X, "q = SplitToSequence<axis=1>(x); y = SequenceLength(q)")


@pytest.mark.parametrize(
    "body",
    [
        f"{_ONES} u = Unsqueeze(o, [2]); b = Cast<to=9>(u); m = Where(b, 0.0, -9.0); a = Add(x, m)",
        f"{_ONES} u = Unsqueeze(o, [2]); e = Equal(u, 0); a = Where(e, -9.0, x)",
        f"{_ONES} u = Unsqueeze(o, [2]); c = Concat<axis=2>(u, u, u, u); f = Cast<to=1>(c); a = Mul(f, x)",
        f"{_COUNTED} u = Unsqueeze(r, [1,2]); b = GreaterOrEqual(u, 0); a = Where(b, x, -9.0)",
        "s = Shape(x); o = Expand(1.0, s); a = Div(x, o)",
    ],
)
def test_masks_of_ones(body):
    assert _left(X, f"{body}; y = Relu(a)") == {"Relu": 1}


def test_a_fill_that_widens_its_reader_stays():
    assert "Add" in _left(X, f"{_ONES} f = Cast<to=1>(o); v = ReduceSum<keepdims=0>(x); y = Add(f, v)")


@pytest.mark.parametrize(
    ("inputs", "body", "indices"),
    [
        (X, "y = Gather<axis=2>(x, k)", [[0, 1], [2, -1]]),
        (X, "g = Gather<axis=2>(x, k); r = Reshape(g, [-1,2,2]); y = Transpose<perm=[0,2,1]>(r)", [0, 2, 1, 3]),
        (FIXED, "f = Reshape(x, [-1]); y = Gather(f, k)", np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)),
        (FIXED, "y = GatherND(x, k)", _EVERYWHERE.transpose(1, 0, 2)),
        (FIXED, "y = GatherElements<axis=2>(x, k)", np.broadcast_to(range(4), (2, 3, 4))),
        (X, f"{_COUNTED} g = Gather(x, r); y = Relu(g)", []),
    ],
)
def test_gathers_that_only_reorder(inputs, body, indices):
    assert not any("Gather" in kind for kind in _left(inputs, body, k=np.array(indices, np.int64)))


@pytest.mark.parametrize(
    ("inputs", "body", "indices"),
    [
        (f"{FIXED}, float[2,3,4] u", "a = ScatterND(x, k, u)", _EVERYWHERE),
        (f"{FIXED}, float[6,4] u", "a = ScatterND(x, k, u)", _EVERYWHERE.reshape(6, 2)),
        (f"{FIXED}, float[2,3,4] u", "a = ScatterElements(x, k, u)", np.indices((2, 3, 4))[0]),
        (X, f"{_COUNTED} c = Unsqueeze(r, [1]); u = Neg(x); a = ScatterND(x, c, u)", []),
    ],
)
def test_scatters_that_overwrite_everything(inputs, body, indices):
    assert _left(inputs, f"{body}; y = Relu(a)", k=np.array(indices, np.int64)).keys() <= {"Relu", "Neg", "Reshape"}


def test_a_scatter_into_a_part_stays():
    assert "ScatterND" in _left(f"{FIXED}, float[1,3,4] u", "y = ScatterND(x, k, u)", k=_EVERYWHERE[:1])
