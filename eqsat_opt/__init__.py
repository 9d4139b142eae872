"""An ONNX optimizer: equality saturation, priced by latencies measured on the target."""
