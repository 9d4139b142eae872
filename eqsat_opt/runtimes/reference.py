"""Running a model, or some of its nodes, as written: ONNX Runtime's CPU provider with its optimizations off."""

import functools
import math
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
import onnxruntime as ort

from eqsat_opt.errors import EqsatError
from eqsat_opt.model.files import clone
from eqsat_opt.model.graphs import all_graphs, is_small, reads, stored_bytes
from eqsat_opt.model.interface import finish
from eqsat_opt.model.maps import restore_maps
from eqsat_opt.ops import RANDOM, kind_of
from eqsat_opt.runtimes.host import memory_bytes

Feeds = Mapping[str, Any]
"""Values by name: an array for a tensor, a list of arrays for a sequence."""

_OLDEST_OPSET = 7  # ONNX Runtime lacks many kernels below it.
_IR_VERSIONS = (4, 10)  # Initializers need not be inputs from 4 on. Newer ones only add types, and may be refused.
_INLINE_MODEL_BYTES = 16 << 20
_PAGE = 4096


class CannotRun(EqsatError):
    """A runtime refused the model or its inputs."""


def run(model: ir.Model, feeds: Feeds, outputs: Sequence[str] | None = None) -> list[Any]:
    """The model's outputs, or any values of its main graph. Only the nodes that they need are run."""
    with session(model, feeds, outputs) as compute:
        return compute(feeds)


@contextmanager
def session(
    model: ir.Model,
    example: Feeds,
    outputs: Sequence[str] | None = None,
    nodes: Sequence[ir.Node] | None = None,
    *,
    repeatable: bool = True,
) -> Iterator[Callable[[Feeds], list[Any]]]:
    """Gives a function like `run`, for feeds with the names, types and ranks of `example`.

    Any value can be fed. If a fed value is also a constant or computed by one of `nodes`, its readers get the feed and
    `outputs` gets the other. Random ops are seeded by the name of their output, so that two copies agree.
    They draw the same on each run, if that is to be `repeatable`.
    """
    wanted = [value.name or "" for value in model.graph.outputs] if outputs is None else outputs
    if nodes is None:
        nodes = needed_nodes(model.graph, wanted, example)
    # A generator's state lasts as long as its session, and old opsets convert only at fixed shapes.
    if _is_old(model) or (repeatable and draws(model, nodes)):

        def compute_afresh(feeds: Feeds) -> list[Any]:
            with _open(model, feeds, wanted, nodes) as compute:
                return compute(feeds)

        yield compute_afresh
    else:
        with _open(model, example, wanted, nodes) as compute:
            yield compute


@contextmanager
def _open(
    model: ir.Model, example: Feeds, wanted: Sequence[str], nodes: Sequence[ir.Node]
) -> Iterator[Callable[[Feeds], list[Any]]]:
    computed = {value.name for node in nodes for value in node.outputs}
    results = {name: f"{name} (computed)" if name in example else name for name in wanted if name in computed}
    read = {value.name or "": value for node in nodes for value in reads(node)}
    inputs = [input_like(value, example[name], _is_old(model)) for name, value in read.items() if name in example]
    weights = [value for name, value in read.items() if name not in example and value.is_initializer()]
    for value in (value for node in nodes for value in node.outputs):
        if (
            value.dtype
            and value.shape
            and value.shape.is_static()
            and not fits_memory(value.shape.numpy(), value.dtype)
        ):
            raise CannotRun(f"{value.name} of shape {value.shape} is too large for this machine's memory")

    def given(name: str, feeds: Feeds) -> Any:
        weight = model.graph.initializers.get(name)
        if weight is not None and weight.const_value is not None and not (weight.is_graph_input() and name in feeds):
            return weight.const_value.numpy()
        if name in feeds:
            return feeds[name]
        raise CannotRun(f"nothing gives the value {name}")

    def compute(feeds: Feeds) -> list[Any]:
        found = {}
        if results:
            with refusals():
                arrays = opened.run(list(results.values()), {value.name: feeds[value.name or ""] for value in inputs})
            found = dict(zip(results, arrays, strict=True))
        return [found[name] if name in found else given(name, feeds) for name in wanted]

    if not results:
        yield compute
        return
    proto = skeleton(model, inputs, (), nodes)
    _seed(proto)
    for node in proto.graph.node:
        node.ClearField("name")  # ONNX Runtime refuses two nodes of one name.
        node.output[:] = [f"{name} (computed)" if name in example else name for name in node.output]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results.values())
    with _with_weights(proto, weights) as source:
        with refusals():
            opened = ort.InferenceSession(source, _plain_options(), providers=["CPUExecutionProvider"])
        del source, proto
        yield compute


@contextmanager
def staged(model: ir.Model) -> Iterator[bytes | str]:
    """The model as something that an `InferenceSession` can open, for as long as the context lasts.

    It is the model as it would be saved: the types that analysis has written would change what the runtime does.
    """
    finish(model := clone(model))
    graph = model.graph
    inputs = [value for value in graph.inputs if model.ir_version >= 4 or not value.is_initializer()]
    proto = skeleton(model, inputs, graph.outputs, graph, typed=True)
    with _with_weights(proto, graph.initializers.values()) as source:
        yield source


def fits_memory(shape: Iterable[int], dtype: ir.DataType) -> bool:
    """Whether a tensor leaves room for a few more like it."""
    return math.prod(shape) * (8 if dtype == ir.DataType.STRING else dtype.itemsize) <= memory_bytes() / 4


def is_random(node: ir.Node) -> bool:
    return kind_of(node) in RANDOM or (node.op_type == "Dropout" and len(node.inputs) == 3)


def draws(model: ir.Model, nodes: Sequence[ir.Node] | None = None) -> bool:
    """Whether the nodes, or any subgraph or function, may draw random numbers."""
    _, *bodies = all_graphs(model)
    return any(is_random(node) for group in (model.graph if nodes is None else nodes, *bodies) for node in group)


def _is_old(model: ir.Model) -> bool:
    return model.opset_imports.get("", _OLDEST_OPSET) < _OLDEST_OPSET


def needed_nodes(graph: ir.Graph, outputs: Iterable[str], fed: Collection[str]) -> list[ir.Node]:
    needed: set[str | None] = {name for name in outputs if name not in fed}
    nodes = []
    for node in reversed(graph):
        if any(value.name in needed for value in node.outputs):
            nodes.append(node)
            needed.update(value.name for value in reads(node) if value.name not in fed)
    return nodes[::-1]


def input_like(value: ir.Value, example: Any, fixed: bool) -> ir.Value:
    if isinstance(example, np.ndarray):
        shape = ir.Shape(example.shape if fixed else [None] * example.ndim)
        return ir.Value(name=value.name, type=_tensor_type(example), shape=shape)
    if isinstance(example, list) and example and isinstance(example[0], np.ndarray):
        return ir.Value(name=value.name, type=ir.SequenceType(_tensor_type(example[0])))
    return ir.Value(name=value.name, type=value.type)


def _tensor_type(array: np.ndarray) -> ir.TensorType:
    return ir.TensorType(ir.DataType.from_numpy(array.dtype))


def skeleton(
    model: ir.Model,
    inputs: Iterable[ir.Value],
    outputs: Iterable[ir.Value],
    nodes: Sequence[ir.Node],
    *,
    typed: bool = False,
) -> onnx.ModelProto:
    """A graph with no weights, with the opsets and functions of the model. `typed` keeps the types of inner values."""
    oldest, newest = _IR_VERSIONS
    proto = onnx.ModelProto(
        ir_version=min(max(model.ir_version, oldest), newest),
        opset_import=[onnx.helper.make_opsetid(*opset) for opset in model.opset_imports.items()],
        functions=[ir.serde.serialize_function(function) for function in model.functions.values()],
    )
    proto.graph.name = model.graph.name or "main"
    proto.graph.input.extend(map(ir.serde.serialize_value, inputs))
    proto.graph.output.extend(map(ir.serde.serialize_value, outputs))
    for node in nodes:
        ir.serde.serialize_node_into(proto.graph.node.add(), node)
    if typed:
        inner = (value for node in nodes for value in node.outputs if value.name and not value.is_graph_output())
        proto.graph.value_info.extend(ir.serde.serialize_value(value) for value in inner if value.type)
    restore_maps(proto.graph)
    return proto


def _seed(proto: onnx.ModelProto) -> None:
    nodes = [*proto.graph.node, *(node for function in proto.functions for node in function.node)]
    while nodes:
        node = nodes.pop()
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
        drops = node.op_type == "Dropout" and len(node.input) == 3
        if (drops or node.op_type in RANDOM) and all(attribute.name != "seed" for attribute in node.attribute):
            seed = zlib.crc32(node.output[0].encode()) >> 8
            node.attribute.append(onnx.helper.make_attribute("seed", seed if drops else float(seed)))


@contextmanager
def _with_weights(proto: onnx.ModelProto, weights: Iterable[ir.Value]) -> Iterator[bytes | str]:
    """Many weights go to a file one at a time, and ONNX Runtime maps it into memory."""
    tensors = {value.name or "": value.const_value for value in weights if value.const_value is not None}
    if sum(map(stored_bytes, tensors.values())) <= _INLINE_MODEL_BYTES:
        for name, tensor in tensors.items():
            add_inline(proto.graph, name, tensor)
        yield _at_supported_opset(proto).SerializeToString()
        return
    with tempfile.TemporaryDirectory(prefix="eqsat-opt-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        try:
            with path.with_name("weights").open("wb") as file:
                for name, tensor in tensors.items():
                    if is_small(tensor):  # Shape inference reads these, and can't when they are external.
                        add_inline(proto.graph, name, tensor)
                        continue
                    file.write(bytes(-file.tell() % _PAGE))
                    place = ir.ExternalTensor(
                        "weights",
                        file.tell(),
                        tensor.nbytes,
                        tensor.dtype,
                        shape=ir.Shape(tensor.shape.numpy()),
                        name=name,
                    )
                    ir.serde.serialize_tensor_into(proto.graph.initializer.add(), place)
                    tensor.tofile(file)  # type: ignore[attr-defined]
            path.write_bytes(_at_supported_opset(proto).SerializeToString())
        except OSError as error:
            raise EqsatError(f"can't copy the weights to {tempfile.gettempdir()}: {error.strerror}") from error
        yield str(path)


def add_inline(graph: onnx.GraphProto, name: str, tensor: ir.TensorProtocol) -> None:
    proto = graph.initializer.add()
    ir.serde.serialize_tensor_into(
        proto, ir.tensor(tensor.numpy()) if isinstance(tensor, ir.ExternalTensor) else tensor
    )
    proto.name = name


def _at_supported_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    for opset in proto.opset_import:
        if opset.domain == "" and (supported := _nearest_opset(opset.version)) != opset.version:
            try:
                return onnx.version_converter.convert_version(proto, supported)
            except Exception:  # The converter raises several kinds. ONNX Runtime may have the kernels anyway.
                break
    return proto


@functools.cache
def _nearest_opset(version: int) -> int:
    for candidate in range(min(version, onnx.defs.onnx_opset_version()), _OLDEST_OPSET, -1):
        text = f'<ir_version: 8, opset_import: ["": {candidate}]> g (float x) => (float y) {{ y = Neg(x) }}'
        try:
            with refusals():
                source = onnx.parser.parse_model(text).SerializeToString()
                ort.InferenceSession(source, _plain_options(), providers=["CPUExecutionProvider"])
        except CannotRun:
            continue
        return candidate
    return _OLDEST_OPSET


def _plain_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    ort.set_default_logger_severity(3)  # Some kernels warn through the process's logger.
    # A session runs only a few times, so nothing that trades memory for later speed pays.
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    # In the graph's own order. The default computes everything that reads only weights first, and holds it all.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


@contextmanager
def refusals(runtime: str = "ONNX Runtime") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A runtime's exceptions share no narrower base.
        raise CannotRun(f"{runtime} can't run the model: {' '.join(str(error).split())[:300]}") from error
