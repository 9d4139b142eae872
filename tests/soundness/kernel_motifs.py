"""Motifs for the rules that reshape the work of Convs, norms and quantized units."""

import numpy as np

from tests.soundness.builder import require


def narrow_conv(g, x):
    require(x.rank in (3, 4))
    kernel = [g.choice([1, 3, 3, 4, 7]) for _ in x.shape[2:]]
    pads = [g.choice([k // 2, k // 2, k - 1]) for k in kernel * 2]
    outputs = g.randint(1, 4)
    weight = g.weight(outputs, x.shape[1], *kernel)
    return g.op("Conv", x, weight, g.choice([None, g.weight(outputs)]), kernel_shape=kernel, pads=pads)


def patch_upsampling(g, x):
    require(x.rank > 2)
    block, outputs = [g.randint(1, 3) for _ in x.shape[2:]], g.randint(1, 4)
    weight, bias = g.weight(x.shape[1], outputs, *block), g.choice([None, g.weight(outputs)])
    return g.op("ConvTranspose", x, weight, bias, strides=g.choice([block, block, [2] * len(block)]))


def upsampled_conv(g, x):
    require(x.rank == 4)
    kind = "Resize" if g.opset >= 10 else "Upsample"
    larger = g.op(kind, x, scales=[1.0, 1.0, 2.0, g.choice([2.0, 2.0, 3.0])], mode=g.choice([None, None, "linear"]))
    weight, bias = g.weight(3, x.shape[1], 3, 3), g.choice([None, g.weight(3)])
    return g.op("Conv", larger, weight, bias, kernel_shape=[3, 3], pads=[1, 1, 1, g.choice([1, 1, 0])])


def split_activation(g, x):
    require(x.rank > 2)
    image = g.op("Conv", x, g.weight(6, x.shape[1], *[1] * (x.rank - 2)))
    gated = g.op("Mul", image, g.op("Sigmoid", image)) if g.chance() else g.op("Tanh", image)
    return g.op("Sub", *g.op("Split", gated, outputs=2, axis=1, split=[3, 3]))


def short_softmax(g, x):
    return g.op("Softmax", x, axis=x.rank - 1)


def masks(g, x):
    require(x.rank > 2 and x.shape[1])
    queries = g.input([g.choice([1, 1, x.shape[0]]), 3, x.shape[1]])
    return g.op("MatMul", queries, g.op("Reshape", x, [0, 0, -1]))


def quantized_conv(g, x):
    require(x.rank in (3, 4) and x.repeatable)
    parameters = g.constant(0.05), g.constant(g.randint(0, 200), np.uint8)
    image = g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters), *parameters)
    kernel = [g.choice([1, 3])] * (x.rank - 2)
    weight, axis = g.integers(-9, 9, [4, x.shape[1], *kernel], np.int8), g.choice([None, 0, 0, 1])
    shape = [] if axis is None else [weight.shape[axis]]
    zero = g.choice([None, g.integers(0, 1, shape, np.int8), g.integers(0, 3, shape, np.int8)])
    weight = g.op("DequantizeLinear", weight, g.weight(*shape, positive=True), zero, axis=axis)
    return g.op("Conv", image, weight, kernel_shape=kernel, pads=[1] * 2 * len(kernel))


KERNELS = [narrow_conv, patch_upsampling, upsampled_conv, split_activation, short_softmax, masks, quantized_conv]
