"""Models whose bodies nest or abound, for `scale.py`. Each takes a size, and has about that many bodies."""

import onnx

_HEADER = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>'
_FUNCTION = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'


def _work(x: str, y: str) -> str:
    """Something for the optimizer to do."""
    return f"{y}_t = Transpose({x}) {y}_r = Tanh({y}_t) {y} = Transpose({y}_r)"


def _model(nodes: str, functions: str = "") -> onnx.ModelProto:
    signature = "(float[N,8] x0, bool c, int64 n) => (float[?,8] y0)"
    return onnx.parser.parse_model(f"{_HEADER} g {signature} {{ {nodes} }} {functions}")


def nested_ifs(depth: int) -> onnx.ModelProto:
    nodes = _work(f"x{depth}", f"y{depth}")
    for i in reversed(range(depth)):
        then = f"then{i} () => (float[?,8] y{i + 1}) {{ {nodes} }}"
        otherwise = f"else{i} () => (float[?,8] z{i}) {{ z{i} = Neg(x{i}) }}"
        nodes = f"{_work(f'x{i}', f'x{i + 1}')} y{i} = If(c) <then_branch = {then}, else_branch = {otherwise}>"
    return _model(nodes)


def nested_loops(depth: int) -> onnx.ModelProto:
    """Each carries a value that grows, so that its shape takes more than one visit to settle."""
    nodes = _work(f"x{depth}", f"y{depth}")
    for i in reversed(range(depth)):
        signature = f"(int64 i{i}, bool c{i}, float[?,8] x{i + 1}) => (bool d{i}, float[?,8] z{i})"
        body = f"d{i} = Identity(c{i}) {nodes} z{i} = Concat<axis=0>(y{i + 1}, x0)"
        nodes = f"{_work(f'x{i}', f'a{i}')} y{i} = Loop(n, c, a{i}) <body = body{i} {signature} {{ {body} }}>"
    return _model(nodes)


def many_functions(count: int) -> onnx.ModelProto:
    calls = " ".join(f"x{i + 1} = local.f{i}(x{i})" for i in range(count))
    functions = " ".join(f"{_FUNCTION} f{i} (a) => (b) {{ {_work('a', 'b')} }}" for i in range(count))
    return _model(f"{calls} y0 = Neg(x{count})", functions)


def many_calls(count: int) -> onnx.ModelProto:
    calls = " ".join(f"x{i + 1} = local.f(x{i})" for i in range(count))
    return _model(f"{calls} y0 = Neg(x{count})", f"{_FUNCTION} f (a) => (b) {{ {_work('a', 'b')} }}")


def nested_functions(depth: int, calls: int = 1) -> onnx.ModelProto:
    """Each calls the next so many times."""
    functions = [f"{_FUNCTION} f{depth} (a) => (b) {{ {_work('a', 'b')} }}"]
    for i in range(depth):
        chain = " ".join(f"a{k + 1} = local.f{i + 1}(a{k})" for k in range(calls))
        functions.append(f"{_FUNCTION} f{i} (a0) => (b) {{ {chain} {_work(f'a{calls}', 'b')} }}")
    return _model("y0 = local.f0(x0)", " ".join(functions))
