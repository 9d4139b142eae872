"""The nodes that are to replace one node, written as `g.Mul(x, g.Sigmoid(x))`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from eqsat_opt.model.graphs import Names, reads
from eqsat_opt.ops import domain_and_name, kind_of, schema_of
from eqsat_opt.shapes.dims import Shape
from eqsat_opt.shapes.facts import Known, UnknownError, required, static
from eqsat_opt.shapes.inference import Inference

Value = ir.Value
Size = int | Value
"""A value is a vector with one entry."""
Results = Value | Sequence[Value | None]
Identity = Callable[..., Results]
"""Gets a `Draft` and the node's operands, and returns its outputs. Raises UnknownError where it doesn't apply."""

WRITTEN_AT = 21
"""The opset whose ops identities use. They are spelled for the model's opset afterwards."""
END = np.iinfo(np.int64).max
"""As the end of a Slice."""


def require(condition: object, reason: str = "") -> None:
    """The reason, if there is one, tells the user why a node stays."""
    if not condition:
        raise UnknownError(reason)


def at_opset(inference: Inference, opset: int) -> Inference:
    return replace(inference, opsets={**inference.opsets, "": opset})


FRAGILE = "eqsat_opt.fragile"
"""Set in the `meta` of a node whose last bits matter."""


class Draft:
    """Each new node has its opset as its `version`, and is analysed at once. It is in no graph yet."""

    def __init__(self, node: ir.Node, inference: Inference, names: Names) -> None:
        self.node, self.inference, self.names = node, inference, names
        self.kind, self.opset = kind_of(node), node.version or inference.opsets.get("", 1)
        self.nodes: list[ir.Node] = []

    # Reading the node

    def attribute(self, name: str, default: Any = None) -> Any:
        """The node's own, else the schema's default, else this one."""
        if name in self.node.attributes:
            return self.node.attributes[name].value
        schema = schema_of(self.node.domain, self.node.op_type, self.opset)
        if schema is None or name not in schema.attributes or not schema.attributes[name].default_value.type:
            return default
        value = onnx.helper.get_attribute_value(schema.attributes[name].default_value)
        return value.decode() if isinstance(value, bytes) else value

    def axis(self, x: Value, default: int = 0) -> int:
        """The attribute, counted from the front."""
        return int(self.attribute("axis", default)) % self.rank(x)

    def ints(self, operand: Value | None, attribute: str) -> list[int]:
        """A list that is an operand in newer opsets and an attribute in older ones. Empty if it is omitted."""
        return list(self.array(operand).ravel().tolist() if operand else self.attribute(attribute, ()))

    def wants(self, output: int) -> bool:
        return output < len(self.node.outputs) and bool(self.node.outputs[output].name)

    def known(self, x: Value) -> Known:
        return self.inference.known(x)

    def dtype(self, x: Value) -> ir.DataType:
        return required(self.known(x).dtype)

    def is_float(self, x: Value) -> bool:
        return self.dtype(x).is_floating_point()

    def shape(self, x: Value) -> Shape:
        return required(self.known(x).shape)

    def rank(self, x: Value) -> int:
        return len(self.shape(x))

    def fixed_size(self, x: Value, axis: int) -> int:
        return static([self.shape(x)[axis]])[0]

    def is_constant(self, x: Value) -> bool:
        return self.known(x).tensor is not None or self.known(x).array is not None

    def array(self, x: Value) -> NDArray[Any]:
        known = self.known(x)
        return required(known.array) if known.tensor is None else known.tensor.numpy()

    def scalar(self, x: Value) -> Any:
        require(self.is_constant(x) and all(size == 1 for size in self.shape(x)))
        return self.array(x).item()

    # Writing nodes

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def op(self, kind: str, /, *operands: Any, **attributes: Any) -> Value:
        return self.several(kind, operands, attributes, 1)[0]

    def several(
        self, kind: str, operands: Sequence[Any], attributes: dict[str, Any], count: int, opset: int = WRITTEN_AT
    ) -> list[Value]:
        """A Python number takes the type of the other operands, and a list is of int64."""
        given = [x for x in operands if isinstance(x, Value)]
        like = next((x for x in given if self.known(x).dtype != ir.DataType.BOOL), given[0] if given else None)
        inputs = [
            x
            if x is None or isinstance(x, Value)
            else self.constant(x, like if type(x) in (bool, int, float) else None)
            for x in operands
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        domain, op_type = domain_and_name(kind)
        outputs = [Value(name=self.claim(op_type)) for _ in range(count)]
        attributes = {name: value for name, value in attributes.items() if value is not None}
        self.add(ir.node(op_type, inputs, attributes, domain=domain, outputs=outputs, version=opset))
        return [y if (array := self.known(y).array) is None else self.constant(array) for y in outputs]

    def add(self, node: ir.Node) -> None:
        self.nodes.append(node)
        at_opset(self.inference, required(node.version)).visit(node)

    def again(self, *operands: Any, opset: int | None = None, **changes: Any) -> list[Value]:
        """The node's own op. An attribute that is changed to None is left out."""
        attributes = {**self.node.attributes, **changes}
        outputs = self.several(self.kind, operands, attributes, len(self.node.outputs), opset or self.opset)
        for new, old in zip(self.nodes[-1].outputs, self.node.outputs, strict=True):
            new.name = new.name if old.name else ""
        return outputs

    def claim(self, suffix: str) -> str:
        stem = next(value.name for value in self.node.outputs if value.name)
        return self.names.claim(f"{stem if self.node.graph else stem.rpartition('/')[0]}/{suffix}")

    def constant(self, values: Any, like: Value | None = None) -> Value:
        dtype = self.dtype(like).numpy() if like else np.int64 if isinstance(values, list | tuple | range) else None
        with np.errstate(over="ignore"):
            tensor = ir.tensor(np.array(values).astype(dtype or np.asarray(values).dtype, order="C"))
        return Value(name=self.claim("constant"), const_value=tensor)

    def needed_for(self, results: Sequence[Value | None]) -> list[ir.Node]:
        live, found = set(results), []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs):
                found.append(node)
                live.update(reads(node))
        return found[::-1]

    # Views and sizes, in as few nodes as what is known allows

    def cast(self, x: Value, dtype: ir.DataType) -> Value:
        return x if self.dtype(x) == dtype else self.Cast(x, to=int(dtype))

    def size(self, x: Value, *axes: int) -> Size:
        """The product of the sizes of these axes."""
        factor, result = 1, None
        for axis in axes:
            if isinstance(size := self.shape(x)[axis], int):
                factor *= size
            else:
                entry = self.Gather(self.Shape(x), [axis % self.rank(x)])
                result = entry if result is None else self.Mul(result, entry)
        return factor if result is None else result if factor == 1 else self.Mul(result, factor)

    def sizes(self, x: Value) -> list[Size]:
        return [self.size(x, axis) for axis in range(self.rank(x))]

    def vector(self, *sizes: Size) -> Value:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes)
        parts = [self.constant([size]) if isinstance(size, int) else size for size in sizes]
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=0)

    def count(self, size: Size) -> Value:
        """0, 1, ... up to the size."""
        return self.constant(range(size)) if isinstance(size, int) else self.Range(0, self.Squeeze(size, [0]), 1)

    def reshape(self, x: Value, *sizes: Size) -> Value:
        source = self.shape(x)
        target = [size if isinstance(size, int) else required(self.known(size).contents).item() for size in sizes]
        symbolic = [axis for axis, size in enumerate(target) if not isinstance(size, int)]
        if tuple(target) == source:
            return x
        if 0 not in target and all(source[axis : axis + 1] == (target[axis],) for axis in symbolic):
            return self.Reshape(x, [size if isinstance(size, int) else 0 for size in target])
        if 0 not in target and len(symbolic) == 1:
            return self.Reshape(x, [size if isinstance(size, int) else -1 for size in target])
        return self.Reshape(x, self.vector(*sizes), allowzero=1)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == sorted(perm) else self.Transpose(x, perm=list(perm))

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.Unsqueeze(x, list(axes)) if axes else x

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """Shaped to broadcast along one axis."""
        return self.unsqueeze(vector, range(1, rank - axis % rank))

    def slice(self, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
        steps = None if step == 1 else self.vector(step)
        return self.Slice(x, self.vector(start), self.vector(end), [axis], steps)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.Concat(*parts, axis=axis)

    def take(self, x: Value, axis: int, indices: NDArray[Any]) -> Value:
        """For a vector of indices."""
        size = self.shape(x)[axis]
        is_whole = isinstance(size, int) and np.array_equal(indices, np.arange(size))
        return x if is_whole else self.Gather(x, indices.astype(np.int64), axis=axis)
