"""Finding, loading and running ONNX models."""
