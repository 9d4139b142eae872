"""Sparse weights, which onnx-ir lacks.

In memory each is an initializer that is also an input. So it runs like any weight, but nothing folds it into a dense
one. `interface.finish` takes it off the inputs again.
"""

import numpy as np
import onnx
import onnx_ir as ir

from eqsat_opt.model.protos import graphs_in

_MARK = "eqsat_opt.sparse "
_NODE, _INITIALIZER, _INPUT = "node", "initializer", "input"


class SparseTensor(ir.LazyTensor):
    """Dense when it is read."""

    def __init__(self, values: ir.TensorProtocol, indices: ir.TensorProtocol, shape: ir.Shape, role: str) -> None:
        super().__init__(self._dense, values.dtype, shape, name=values.name)
        self.values, self.indices, self.role = values, indices, role

    @property
    def can_be_fed(self) -> bool:
        return self.role == _INPUT

    def positions(self) -> np.ndarray:
        """Of the values, in the flattened tensor."""
        indices, count = self.indices.numpy(), self.values.size
        fits = indices.dtype.kind == "i" and indices.shape in ((count,), (count, len(self.shape)))
        if not fits or ((indices < 0) | (indices >= (self.size if indices.ndim == 1 else self.shape.numpy()))).any():
            raise ValueError(f"the indices of the sparse tensor {self.name!r} don't fit its values and its shape")
        return indices if indices.ndim == 1 else np.asarray(np.ravel_multi_index(tuple(indices.T), self.shape.numpy()))

    def _dense(self) -> ir.TensorProtocol:
        array = np.zeros(self.size, self.dtype.numpy())
        array[self.positions()] = self.values.numpy().ravel()
        return ir.tensor(array.reshape(self.shape.numpy()), self.dtype)


def hide_sparse(main: onnx.GraphProto) -> None:
    """Packs each sparse tensor into a marked initializer, for `reveal_sparse` to unpack."""
    for graph in graphs_in(main):
        inputs = {value.name for value in graph.input}
        found = [
            (s.values.name, s, _INPUT if s.values.name in inputs else _INITIALIZER) for s in graph.sparse_initializer
        ]
        del graph.sparse_initializer[:]
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "Constant" and [each.name for each in node.attribute] == ["sparse_value"]:
                found += [(name, node.attribute[0].sparse_tensor, _NODE) for name in node.output]
                del graph.node[index]
        for name, sparse, role in found:
            packed = graph.initializer.add(name=name, dims=sparse.dims, data_type=sparse.values.data_type)
            packed.raw_data, packed.doc_string = sparse.SerializeToString(), _MARK + role


def reveal_sparse(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not (isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.raw.doc_string.startswith(_MARK)):
        return tensor
    if tensor.dtype == ir.DataType.STRING:
        raise ValueError(f"tensor {tensor.name!r} is sparse and holds strings, which is not supported")
    proto = onnx.SparseTensorProto.FromString(tensor.raw.raw_data)
    values, indices = map(ir.serde.deserialize_tensor, (proto.values, proto.indices))
    return SparseTensor(values, indices, tensor.shape, tensor.raw.doc_string.removeprefix(_MARK))


def restore_sparse(graph: ir.Graph, proto: onnx.GraphProto) -> None:
    """Makes the weights of `proto`, which is `graph` serialized, sparse as they came."""
    for index, dense in reversed(list(enumerate(proto.initializer))):
        if isinstance(tensor := graph.initializers[dense.name].const_value, SparseTensor):
            values = onnx.numpy_helper.from_array(tensor.values.numpy(), dense.name)
            indices = onnx.numpy_helper.from_array(tensor.indices.numpy(), tensor.indices.name)
            sparse = onnx.helper.make_sparse_tensor(values, indices, tensor.shape.numpy())
            if tensor.role == _NODE:
                proto.node.insert(0, onnx.helper.make_node("Constant", [], [dense.name], sparse_value=sparse))
            else:
                proto.sparse_initializer.insert(0, sparse)
            del proto.initializer[index]
