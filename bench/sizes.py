"""Optimizes two small models with no options, and times them at sizes far from those that were guessed."""

import argparse
from itertools import product

import common
import numpy as np
import onnx

import eqsat_opt
from eqsat_opt.runtimes.target import Target
from eqsat_opt.runtimes.timing import time_points


def model(signature: str, body: str, **weights: tuple[int, ...]) -> onnx.ModelProto:
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(random.normal(0, 0.05, shape)), name))
    return proto


FEED_FORWARD = model(
    "(float[batch,seq,128] x) => (float[batch,seq,128] y)",
    "a = MatMul(x, v)  b = Add(a, p)  r = Relu(b)  c = MatMul(r, w)  d = Add(c, q)  y = Add(d, x)",
    v=(128, 512),
    p=(512,),
    w=(512, 128),
    q=(128,),
)
SMALL_CNN = model(
    "(float[N,3,H,W] x) => (float[N,128,?,?] y)",
    """s = Conv <strides = [8,8]> (x, u)  a = Conv <pads = [1,1,1,1]> (s, v)  r = Relu(a)
       b = Conv <pads = [1,1,1,1]> (r, w)  y = Add(b, s)""",
    u=(128, 3, 8, 8),
    v=(128, 128, 3, 3),
    w=(128, 128, 3, 3),
)
CASES = {
    "feed-forward": (FEED_FORWARD, [(n, length, 128) for n, length in product((1, 8, 64), (1, 4, 32, 512))]),
    "small CNN": (SMALL_CNN, [(n, 3, side, side) for n, side in product((1, 8, 64), (32, 64, 224, 512))]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, help="by default the runtime's own")
    threads = parser.parse_args().threads
    rows = []
    for name, (before, shapes) in CASES.items():
        after = eqsat_opt.optimize(before, threads=threads).to_proto()
        sources = [each.SerializeToString() for each in (before, before, after)]
        points = [{"x": np.random.default_rng(0).standard_normal(shape, np.float32)} for shape in shapes]
        timed = time_points(sources, Target(threads=threads), points, sessions=2, min_rounds=2)
        for shape, (_, *timings) in zip(shapes, timed, strict=True):
            rows.append([f"{name} {'x'.join(map(str, shape))}", *(f"{each.speedup.value:.2f}" for each in timings)])
    common.print_table(["Model and size", "Copy", "eqsat-opt"], rows)


if __name__ == "__main__":
    common.run(main)
