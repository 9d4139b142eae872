import onnx

from tests.soundness.zoo import check_model


def test_squeezenet():
    check_model("squeezenet")


def test_shufflenet_in_rank_4():
    graph = onnx.shape_inference.infer_shapes(check_model("shufflenet", max_rank=4), data_prop=True).graph
    assert max(len(value.type.tensor_type.shape.dim) for value in graph.value_info) == 4
