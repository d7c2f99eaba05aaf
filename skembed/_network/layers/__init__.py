"""Each layer's weights and arithmetic, once: torch trains it, NumPy serves it, ONNX exports it."""
