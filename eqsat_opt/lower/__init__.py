"""From terms to priced ONNX: spellings, offers, the objective, and emitting."""
