"""ONNX models behind tensorduct, beside ONNX Runtime in the caller's own process."""
