"""Signatures as models that can be run."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from eqsat_opt.costs import contents
from eqsat_opt.costs.schemas import schema
from eqsat_opt.costs.signature import Operand, Signature, Step
from eqsat_opt.costs.work import nbytes
from eqsat_opt.ops import NEED_POSITIVE, domain_and_name

COMMON_OPSET = 13
"""One that every runtime reads."""
_IR_VERSIONS = 7, 10
_STORED_BYTES = 2**16
_STORED_TYPES = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8


class Setup(NamedTuple):
    """A signature and its neighbours. Anchors are cheap Convs that stand for those in the runtime's own layout.

    The last step's outputs, unless they are read or sliced, are the results.
    """

    signature: Signature
    anchored: tuple[int, ...] = ()
    """The operands that an anchor computes."""
    read: tuple[int, ...] = ()
    """The tensors that an anchor consumes."""
    sliced: tuple[int, ...] = ()
    """The tensors of which one element is an output, which takes no time to fetch."""
    exposed: tuple[int, ...] = ()
    """Further results."""


class Probe:
    """The graph for a setup. All its names start with `prefix`. Large weights are kept in `folder`, if there is one."""

    def __init__(self, setup: Setup, prefix: str = "", folder: Path | None = None) -> None:
        self.setup, self.signature = setup, setup.signature
        self.graph = onnx.GraphProto(name="probe")
        self.sources: dict[str, int] = {}
        """The graph input from which each operand comes, directly or through an anchor."""
        self.readers: list[str] = []
        """The graph outputs of anchors."""
        self.results: list[str] = []
        self._prefix, self._folder = prefix, folder
        self._inputs: dict[str, Callable[[], NDArray[Any]]] = {}
        self._add_operands()
        self._add_steps()
        self._add_outputs()

    @functools.cached_property
    def feeds(self) -> dict[str, NDArray[Any]]:
        return {name: make() for name, make in self._inputs.items()}

    def _name(self, index: int) -> str:
        return f"{self._prefix}t{index}"

    def _add_operands(self) -> None:
        for index, operand in enumerate(self.signature.operands):
            name = self._name(index)
            signed = len(operand.shape) > 1 and NEED_POSITIVE.isdisjoint(self.signature.op_types)
            if index in self.setup.anchored:
                open_axes = tuple(axis for axis in operand.symbolic if axis != 1)
                name = f"{name}_seed"
                seed = operand._replace(shape=(operand.shape[0], 1, *operand.shape[2:]), symbolic=open_axes)
                self._supply(name, seed, signed)
                self._anchor(name, self._name(index), operand)
            else:
                self._supply(name, operand, signed, contents.special(self.signature, index))
            if not operand.constant:
                self.sources[name] = index

    def _add_steps(self) -> None:
        signature, tensors = self.signature, self.signature.tensors
        known = len(signature.operands)
        for number, step in enumerate(signature.steps):
            inputs = ["" if index is None else self._name(index) for index in step.inputs]
            outputs = [self._name(known + offset) for offset in range(len(step.outputs))]
            self.graph.node.append(_node(step, signature.opset, f"{self._prefix}step{number}", inputs, outputs))
            known += len(outputs)
        # As in a result, equal names show the runtime which images have one size, so that it can add into a Conv.
        symbolic = tuple(axis for each in signature.operands if len(each.shape) == 4 for axis in each.symbolic)
        if symbolic and "Add" in signature.op_types:
            computed = (*self.setup.anchored, *range(len(signature.operands), known))
            images = {i: tensors[i]._replace(symbolic=symbolic) for i in computed if len(tensors[i].shape) == 4}
            self.graph.value_info.extend(_declared(self._name(index), image) for index, image in images.items())

    def _add_outputs(self) -> None:
        setup, tensors = self.setup, self.signature.tensors
        outputs = {}
        for index in setup.read:
            _, channels, *size = tensors[index].shape
            name = f"{self._name(index)}_read"
            self._anchor(self._name(index), name, tensors[index], group=channels, strides=size)
            self.readers.append(name)
            outputs[name] = index
        for index in setup.sliced:
            outputs[self._slice(index)] = index
        results = sorted({*self.signature.results, *setup.exposed} - {*setup.read, *setup.sliced})
        self.results = [self._name(index) for index in results]
        for name, index in (*zip(self.results, results, strict=True), *outputs.items()):
            rank = len(tensors[index].shape)
            self.graph.output.append(helper.make_tensor_value_info(name, tensors[index].dtype, [None] * rank))

    def _supply(self, name: str, operand: Operand, signed: bool, given: NDArray[Any] | None = None) -> None:
        def make() -> NDArray[Any]:
            return contents.noise(operand, signed) if given is None else given

        if not operand.constant:
            self.graph.input.append(_declared(name, operand))
            self._inputs[name] = make
        elif self._folder and given is None and operand.dtype in _STORED_TYPES and nbytes(operand) >= _STORED_BYTES:
            self.graph.initializer.append(contents.stored_noise(operand, signed, self._folder))
            self.graph.initializer[-1].name = name
        else:
            self.graph.initializer.append(numpy_helper.from_array(make(), name))

    def _anchor(self, source: str, result: str, like: Operand, **attributes: Any) -> None:
        window = (1,) * (len(like.shape) - 2)
        self._supply(f"{result}_weight", Operand(like.dtype, (like.shape[1], 1, *window), constant=True), signed=False)
        inputs = [source, f"{result}_weight"]
        self.graph.node.append(helper.make_node("Conv", inputs, [result], result, kernel_shape=window, **attributes))

    def _slice(self, index: int) -> str:
        source, rank = self._name(index), len(self.signature.tensors[index].shape)
        name, bounds = f"{source}_first", {"starts": [0] * rank, "ends": [1] * rank, "axes": list(range(rank))}
        if self.signature.opset < 10:
            node = helper.make_node("Slice", [source], [name], name)
            node.attribute.extend(helper.make_attribute(*pair) for pair in bounds.items())
        else:
            given = [numpy_helper.from_array(np.array(each, np.int64), f"{name}_{k}") for k, each in bounds.items()]
            self.graph.initializer.extend(given)
            node = helper.make_node("Slice", [source, *(each.name for each in given)], [name], name)
        self.graph.node.append(node)
        return name


def model_of(probes: Sequence[Probe]) -> onnx.ModelProto:
    """Probes of one opset, side by side."""
    versions = {"": probes[0].signature.opset}
    for kind in {kind for probe in probes for kind in probe.signature.op_types}:
        if domain := domain_and_name(kind)[0]:
            versions[domain] = max(versions.get(domain, 1), schema(kind, versions[""]).version)
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    oldest, newest = _IR_VERSIONS
    needed = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    model = onnx.ModelProto(ir_version=min(max(needed, oldest), newest), opset_import=opsets)
    for probe in probes:
        model.graph.MergeFrom(probe.graph)
    return model


def feeds_of(probes: Sequence[Probe]) -> dict[str, NDArray[Any]]:
    return {name: array for probe in probes for name, array in probe.feeds.items()}


def nodes_for(probe: Probe, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The probe's part of what a runtime built from several."""
    return leading_to([output.name for output in probe.graph.output], nodes)


def leading_to(values: Sequence[str], nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes are in an order in which they can run."""
    needed, found = set(values), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            found.append(node)
            needed.update(filter(None, node.input))
    return found[::-1]


def _declared(name: str, operand: Operand) -> onnx.ValueInfoProto:
    dims = [f"size{dim}" if axis in operand.symbolic else dim for axis, dim in enumerate(operand.shape)]
    return helper.make_tensor_value_info(name, operand.dtype, dims)


def _node(step: Step, opset: int, name: str, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    domain, op_type = domain_and_name(step.op_type)
    if op_type.startswith("Skip") and len(outputs) == 2:  # Models take the sum, and omit the statistics before it.
        outputs = [outputs[0], "", "", outputs[1]]
    node = helper.make_node(op_type, inputs, outputs, name, domain=domain)
    for attribute, value in step.attributes:
        # An empty list, or whole numbers for floats, do not show their type.
        kind = schema(step.op_type, opset).attribute_types.get(attribute)
        given = float(value) if isinstance(value, int) and kind == onnx.AttributeProto.FLOAT else value
        node.attribute.append(helper.make_attribute(attribute, given, attr_type=kind))
    return node
