"""Compares two models on the values that images, counts and missing data bring, and normal numbers never do."""

from contextlib import suppress

import numpy as np
from onnx.reference import ReferenceEvaluator

from eqsat_opt.ops import PRODUCTS
from tests.soundness.builder import all_values
from tests.soundness.value_motifs import MEAN
from tests.support import op_counts, session

_ORDER_DECIDES = {"ArgMax", "ArgMin", "GlobalMaxPool", "Hardmax", "MaxPool", "ReduceMax", "ReduceMin", "TopK"}
"""Whether these pass a NaN on depends on where in a vector register it lies."""


def _filled(feeds, fill):
    return {name: np.asarray(fill(x), x.dtype) if x.dtype.kind == "f" else x for name, x in feeds.items()}


def _finite_feeds(feeds, rng):
    """Saturated, constant, at the model's mean, and whole numbers."""
    for value in (255, 0, MEAN, rng.integers(1, 255)):
        yield _filled(feeds, lambda x, value=value: np.full_like(x, value))
    yield _filled(feeds, lambda x: rng.integers(0, 256, x.shape))


def _with_nan(x, rng):
    return np.where(np.arange(x.size).reshape(x.shape) == rng.integers(max(x.size, 1)), np.nan, x)


def _peak(arrays):
    return max(np.abs(x[np.isfinite(x)].astype(float)).max(initial=0) for x in arrays)


def _has_overflowing_sum(model, values):
    """Whether that gives an infinity or a NaN depends on the order of its terms, which no runtime promises."""
    products = (node for node in model.graph.node if node.op_type in PRODUCTS and node.output[0] in values)
    return any(
        not np.isfinite(values[node.output[0]]).all() and np.isfinite(operand).all() and _peak([operand]) > 1e30
        for node in products
        for operand in (values[name] for name in node.input if name in values)
    )


def assert_agree_on_hard_inputs(before, after, feeds, seed, tolerance, has_tiles):
    """`has_tiles` says that a Conv became a fast one, which may spread a NaN over its neighbourhood."""
    rng, original, result = np.random.default_rng(seed), session(before), session(after)
    is_half = any(x.dtype == np.float16 for x in feeds.values())
    trials = [] if is_half else list(_finite_feeds(feeds, rng))  # Sums of pixels are beyond float16.
    if not has_tiles and _ORDER_DECIDES.isdisjoint(op_counts(before)):
        trials.append(_filled(feeds, lambda x: _with_nan(x, rng)))
    for index, hard in enumerate(trials):
        values = hard | all_values(before, hard)
        if _has_overflowing_sum(before, values):
            continue
        # An output carries the rounding of the larger values before it, but for those far out of scale.
        noise = 1e-5 * _peak(x for x in values.values() if _peak([x]) < 1e7)
        outputs = result.run(None, hard)
        try:
            # Not from `values`: a float16 value is rounded only where it is an output.
            _assert_close(original.run(None, hard), outputs, tolerance, noise, index)
        except AssertionError:
            if not _agrees_with_onnx(before, hard, outputs, tolerance, noise):
                raise


def _assert_close(expected_outputs, outputs, tolerance, noise, index):
    for output, actual in zip(expected_outputs, outputs, strict=True):
        expected = output.astype(float)
        finite = np.isfinite(expected)
        np.testing.assert_allclose(
            actual.astype(float)[finite],
            expected[finite],
            rtol=0,
            atol=tolerance * _peak([expected]) + noise,
            err_msg=f"on hard input {index}",
        )
        assert not np.isfinite(actual.astype(float)[~finite]).any(), f"hard input {index} lost a NaN"


def _agrees_with_onnx(before, feeds, outputs, tolerance, noise):
    """A second opinion on the input. ONNX Runtime's InstanceNormalization, for one, cancels a flat image's digits."""
    with suppress(Exception), np.errstate(all="ignore"):
        _assert_close(ReferenceEvaluator(before).run(None, feeds), outputs, tolerance, noise, 0)
        return True
    return False
