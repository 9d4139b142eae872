"""Activations, in the forms that exporters write and runtimes know."""

from math import pi, sqrt

import numpy as np

from eqsat_opt.prepare.draft import Draft, Value, require
from eqsat_opt.prepare.identities._registry import lowers


@lowers("Relu")
def relu_as_max(g: Draft, x: Value) -> Value:
    return g.Max(x, 0)


@lowers("Clip")
def clip_as_max_and_min(g: Draft, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    for kind, bound in (("Max", low or g.attribute("min")), ("Min", high or g.attribute("max"))):
        if bound is not None:
            x = g.op(kind, x, g.reshape(bound) if isinstance(bound, Value) else bound)
    return x


@lowers("Clip")
def clip_as_relus(g: Draft, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Between finite bounds, in an order in which no infinities meet."""
    least, most = (g.scalar(v) if v else g.attribute(name, np.inf) for v, name in ((low, "min"), (high, "max")))
    require(g.is_float(x) and least == 0 < most < 2**8)  # Larger bounds would swallow the digits of a small x.
    return g.Sub(most, g.Relu(g.Sub(most, g.Relu(x))))


@lowers("LeakyRelu")
def leaky_relu_as_prelu(g: Draft, x: Value) -> Value:
    return g.PRelu(x, g.attribute("alpha"))


@lowers("LeakyRelu", "PRelu")
def leaky_relu_as_relus(g: Draft, x: Value, slope: Value | None = None) -> Value:
    require(g.is_float(x) and (slope is None or np.isfinite(g.array(slope)).all()))
    return g.Sub(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), slope or g.attribute("alpha")))


@lowers("Elu", "Selu")
def elu_as_relus(g: Draft, x: Value) -> Value:
    below = g.Sub(g.Exp(g.Neg(g.Relu(g.Neg(x)))), 1)
    result = g.Add(g.Relu(x), g.Mul(below, g.attribute("alpha")))
    return g.Mul(result, g.attribute("gamma")) if g.kind == "Selu" else result


@lowers("HardSigmoid")
def hard_sigmoid_as_clip(g: Draft, x: Value) -> Value:
    return g.Clip(g.Add(g.Mul(x, g.attribute("alpha")), g.attribute("beta")), 0, 1)


@lowers("Sigmoid")
def sigmoid_as_exp(g: Draft, x: Value) -> Value:
    return g.Reciprocal(g.Add(g.Exp(g.Neg(x)), 1))


@lowers("Sigmoid")
def sigmoid_as_tanh(g: Draft, x: Value) -> Value:
    return g.Add(g.Mul(g.Tanh(g.Mul(x, 0.5)), 0.5), 0.5)


@lowers("Tanh")
def tanh_as_sigmoid(g: Draft, x: Value) -> Value:
    return g.Sub(g.Mul(g.Sigmoid(g.Mul(x, 2)), 2), 1)


@lowers("Softplus")
def softplus(g: Draft, x: Value) -> Value:
    """ONNX's body overflows from 89 on."""
    return g.Add(g.Relu(x), g.Log(g.Add(g.Exp(g.Neg(g.Abs(x))), 1)))


@lowers("Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(g: Draft, x: Value, bias: Value | None = None) -> Value:
    x = g.Add(x, bias) if bias else x
    if g.attribute("approximate") == "tanh" or g.kind == "com.microsoft.FastGelu":
        gate = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3), 0.044715)), sqrt(2 / pi)))
    else:
        gate = g.Erf(g.Div(x, sqrt(2)))
    return g.Mul(g.Mul(x, g.Add(gate, 1)), 0.5)


@lowers("com.microsoft.QuickGelu")
def quick_gelu(g: Draft, x: Value) -> Value:
    return g.Mul(x, g.Sigmoid(g.Mul(x, g.attribute("alpha", 1.702))))
