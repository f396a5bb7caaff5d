"""Small networks on the CPU: their arithmetic, their optimiser, their inputs and their ONNX form."""
