"""Matrix products."""

from eqsat_opt.prepare.draft import Draft, Value, require
from eqsat_opt.prepare.identities._registry import lowers
from eqsat_opt.shapes.algebra import may_be_empty


def _times(g: Draft, x: Value, factor: float) -> Value:
    require(factor == 1 or g.is_float(x))
    return x if factor == 1 else g.Mul(x, factor)


def _flipped(g: Draft, x: Value, attribute: str) -> Value:
    *batch, rows, columns = range(g.rank(x))
    return g.transpose(x, [*batch, columns, rows]) if g.attribute(attribute) else x


@lowers("Gemm", "com.microsoft.FusedMatMul")
def gemm_as_matmul(g: Draft, a: Value, b: Value, bias: Value | None = None) -> Value:
    require(g.kind != "Gemm" or g.rank(a) == g.rank(b) == 2)
    require(not g.attribute("transBatchA") and not g.attribute("transBatchB"))
    result = _times(g, g.MatMul(_flipped(g, a, "transA"), _flipped(g, b, "transB")), g.attribute("alpha", 1))
    return g.Add(result, _times(g, bias, g.attribute("beta"))) if bias and g.attribute("beta") else result


def _rows(g: Draft, x: Value, *ones: int) -> Value:
    return g.reshape(x, g.size(x, *range(g.rank(x) - 1)), g.size(x, -1), *ones)


@lowers("MatMul")
def matmul_as_gemm(g: Draft, a: Value, b: Value) -> Value:
    require(g.rank(b) == 2 and g.is_float(a))
    return g.reshape(g.Gemm(_rows(g, a), b), *g.sizes(a)[:-1], g.size(b, 1))


@lowers("MatMul")
def matmul_as_conv(g: Draft, a: Value, b: Value) -> Value:
    """Each row is an image of one pixel."""
    require(g.rank(b) == 2 and g.fixed_size(b, 0) and g.fixed_size(b, 1))
    pixels = g.Conv(_rows(g, a, 1, 1), g.unsqueeze(g.transpose(b, [1, 0]), [2, 3]), kernel_shape=[1, 1])
    return g.reshape(pixels, *g.sizes(a)[:-1], g.size(b, 1))


@lowers("MatMul")
def matmul_as_einsum(g: Draft, a: Value, b: Value) -> Value:
    """ONNX Runtime divides by zero if the Einsum later takes in a Transpose of an empty operand."""
    require(g.rank(a) == g.rank(b) >= 2 and not may_be_empty(g.shape(a) + g.shape(b)))
    return g.Einsum(a, b, equation="...ij,...jk->...ik")


@lowers("MatMul")
def matmul_as_sums(g: Draft, a: Value, b: Value) -> Value:
    if g.rank(b) == 1:
        return g.ReduceSum(g.Mul(a, b), [-1], keepdims=0)
    return g.ReduceSum(g.Mul(g.Unsqueeze(a, [-1]), g.Unsqueeze(b, [-3]) if g.rank(a) > 1 else b), [-2], keepdims=0)
