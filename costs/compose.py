"""Builds signatures op by op, with their output shapes inferred."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat_opt.costs.signature import Attribute, Operand, Signature, Step

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
_OPSET = 20


def tensor(*shape: int, dtype: int = FLOAT) -> Operand:
    return Operand(dtype, shape)


def weight(*shape: int, dtype: int = FLOAT) -> Operand:
    return Operand(dtype, shape, constant=True)


def ints(*values: int) -> Operand:
    return Operand(INT64, (len(values),), True, values)


def floats(*values: float) -> Operand:
    return Operand(FLOAT, (len(values),), True, values)


def scalar(value: float) -> Operand:
    return Operand(FLOAT, (), True, (value,))


def op(op_type: str, *inputs: Operand | None, **attributes: Attribute) -> Signature:
    return then(Signature(_OPSET, (), ()), op_type, *inputs, **attributes)


def then(before: Signature, op_type: str, *inputs: Operand | int | None, **attributes: Attribute) -> Signature:
    """Adds a step. An integer input is an index into `before.tensors`, so -1 is the latest result."""
    added = [each for each in inputs if isinstance(each, Operand)]
    fresh = iter(range(len(before.operands), len(before.operands) + len(added)))

    def moved(index: int | None) -> int | None:
        if index is None:
            return None
        index %= len(before.tensors)
        return index if index < len(before.operands) else index + len(added)

    steps = tuple(step._replace(inputs=tuple(map(moved, step.inputs))) for step in before.steps)
    grown = before._replace(operands=(*before.operands, *added), steps=steps)
    indices = tuple(next(fresh) if isinstance(each, Operand) else moved(each) for each in inputs)
    step = Step(op_type, tuple(sorted(attributes.items())), indices, ())
    return grown._replace(steps=(*steps, step._replace(outputs=_outputs(grown, step))))


def _outputs(signature: Signature, step: Step) -> tuple[Operand, ...]:
    given = {str(index): signature.tensors[index] for index in step.reads}
    schema = onnx.defs.get_schema(step.op_type, signature.opset)
    count = dict(step.attributes).get("num_outputs", schema.min_output)
    assert isinstance(count, int)
    names = ["" if index is None else str(index) for index in step.inputs]
    node = helper.make_node(step.op_type, names, [f"out{number}" for number in range(count)])
    node.attribute.extend(helper.make_attribute(name, value) for name, value in step.attributes)
    types = {name: helper.make_tensor_type_proto(each.dtype, each.shape) for name, each in given.items()}
    data = {
        name: numpy_helper.from_array(
            np.array(each.values, helper.tensor_dtype_to_np_dtype(each.dtype)).reshape(each.shape)
        )
        for name, each in given.items()
        if each.values is not None
    }
    opsets = [helper.make_opsetid("", signature.opset)]
    inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    results = (inferred[name].tensor_type for name in node.output)
    return tuple(Operand(each.elem_type, tuple(dim.dim_value for dim in each.shape.dim)) for each in results)
