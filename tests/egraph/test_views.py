from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from eqsat_opt.egraph.views import Piece, View, refine
from eqsat_opt.shapes.dims import Symbolic

seeded = settings(derandomize=True, deadline=None, database=None)


@st.composite
def chains(draw):
    """An array, what numpy makes of it by Reshapes and Transposes, and those steps as views."""
    sizes = draw(st.lists(st.sampled_from([1, 2, 2, 3, 4]), min_size=1, max_size=5))
    start = array = np.arange(prod(sizes)).reshape(sizes)
    views = []
    for _ in range(draw(st.integers(1, 3))):
        order, cut = draw(st.permutations(sizes)), draw(st.integers(0, len(sizes)))
        shape = (prod(order[:cut]), *order[cut:])
        perm = draw(st.permutations(range(len(shape))))
        views += [View.reshape(array.shape, shape), View.transpose(shape, perm)]
        array = array.reshape(shape).transpose(perm)
    return start, array, views


def composed(views):
    result = views[0]
    for view in views[1:]:
        result = result and result.then(view)
    return result


@seeded
@given(chains())
def test_a_chain_is_one_view_with_an_inverse(chain):
    start, end, views = chain
    if view := composed(views):
        np.testing.assert_array_equal(view.apply(start), end, strict=True)
        np.testing.assert_array_equal(view.inverse().apply(end), start, strict=True)
        assert view.then(view.inverse()).is_identity
        assert view.moves_data == (end.ravel().tolist() != start.ravel().tolist())


@seeded
@given(chains())
def test_other_spellings_move_the_same_data(chain):
    start, end, views = chain
    if view := composed(views):
        if perm := view.as_transpose():
            np.testing.assert_array_equal(start.transpose(perm), end, strict=True)
        if perm := view.source_perm():
            np.testing.assert_array_equal(start.transpose(perm).ravel(), end.ravel())
        for axis in range(end.ndim):
            if order := view.order_along(axis):
                np.testing.assert_array_equal(start.reshape(end.shape).take(order, axis), end)


def test_uneven_cuts_have_no_refinement():
    assert refine([6, 4], [4, 6]) is None


def test_symbolic_sizes_are_cut_like_numbers():
    n = Symbolic(1, ("N",))
    assert refine([n * 4, 3], [n, 12]) == [Piece(n, 0, 0), Piece(4, 0, 1), Piece(3, 1, 1)]


def test_depth_to_space_modes():
    x = np.arange(48).reshape(1, 8, 2, 3)
    for mode, perm in (("DCR", (0, 3, 4, 1, 5, 2)), ("CRD", (0, 1, 4, 2, 5, 3))):
        expected = x.reshape(1, 2, 2, 2, 2, 3).transpose(perm).reshape(1, 2, 4, 6)
        np.testing.assert_array_equal(View.depth_to_space(x.shape, [2, 2], mode).apply(x), expected)
