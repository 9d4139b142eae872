"""What ops demand of their operands' sizes. A run that breaks one of these fails, so it holds in all others."""

from collections.abc import Callable

from eqsat_opt.ops import POOLS
from eqsat_opt.shapes.algebra import add, may_be_empty
from eqsat_opt.shapes.dims import product
from eqsat_opt.shapes.facts import Call, required
from eqsat_opt.shapes.shape_rules import joined_like
from eqsat_opt.shapes.windows import weight_shape, windows


def _matmul(call: Call) -> None:
    call.facts.learn_equal(call.shape(0)[-1], call.shape(1)[-2:][0])


def _gemm(call: Call) -> None:
    a, b = call.shape(0), call.shape(1)
    call.facts.learn_equal(a[0 if call.attribute("transA") else 1], b[1 if call.attribute("transB") else 0])


def _conv(call: Call) -> None:
    shape = call.shape()
    call.facts.learn_equal(shape[1], weight_shape(call)[1] * call.attribute("group", 1))
    for window in windows(call, shape[2:]):
        call.facts.learn_at_least(window.size if window.same else window.room, 1 if window.same else 0)


def _conv_transpose(call: Call) -> None:
    call.facts.learn_equal(call.shape()[1], weight_shape(call)[0])
    for window in () if call.attribute("output_shape") else windows(call, call.shape()[2:]):
        call.facts.learn_at_least(required(window.transposed()), 1)


def _pool(call: Call) -> None:
    if not may_be_empty(call.shape()[:1]):  # ONNX Runtime takes any empty image in an empty batch.
        call.facts.learn_at_least(product(call.shape()), 1)


def _concat(call: Call) -> None:
    """ONNX Runtime skips an empty operand, so the cache before the first token may have any batch."""
    shapes, axis = call.shapes(), call.attribute("axis", 1) % len(call.shape())
    filled = [shape for shape in shapes if not may_be_empty([shape[axis]])]
    for at, size in enumerate(joined_like(shapes, axis)):
        fixed = [shape for shape in shapes if isinstance(shape[at], int) and 0 not in shape]
        for shape in [*filled, *fixed] if at != axis else ():
            call.facts.learn_equal(size, shape[at])


def _split(call: Call) -> None:
    whole = call.shape()[call.attribute("axis", 0)]
    if sizes := call.dims(1, "split", []):
        call.facts.learn_equal(whole, add(*sizes))
    elif call.opset < 18:
        call.facts.learn_multiple(whole, call.output_count)


def _squeeze(call: Call) -> None:
    for axis in call.ints(1, "axes"):
        call.facts.learn_equal(call.shape()[axis], 1)


def _gather(call: Call) -> None:
    if not isinstance(size := call.shape()[call.attribute("axis", 0)], int):
        call.facts.learn_at_least(size, max(index + 1 if index >= 0 else -index for index in call.ints(1)))


def _depth_to_space(call: Call) -> None:
    call.facts.learn_multiple(call.shape()[1], call.attribute("blocksize") ** 2)


def _space_to_depth(call: Call) -> None:
    for size in call.shape()[2:]:
        call.facts.learn_multiple(size, call.attribute("blocksize"))


CONSTRAINTS: dict[str, Callable[[Call], None]] = {
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _conv),
    **dict.fromkeys((*POOLS, "GlobalAveragePool", "GlobalMaxPool"), _pool),
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "Concat": _concat,
    "Split": _split,
    "Squeeze": _squeeze,
    "Gather": _gather,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
