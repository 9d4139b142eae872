"""Reads, analyses, checks and writes ONNX models."""
