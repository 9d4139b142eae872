"""Chooses the cheapest DAG in a priced e-graph. Knows nothing of ONNX."""
