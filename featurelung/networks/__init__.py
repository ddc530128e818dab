"""ONNX inference, and the PyTorch code that trains for it."""
