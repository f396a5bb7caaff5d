"""Running one ONNX policy, and the statistics of its return distributions."""
