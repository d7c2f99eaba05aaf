"""Export a fitted estimator as an ONNX graph that takes raw columns. Needs the ``onnx`` extra."""

from ._export import to_onnx

__all__ = ["to_onnx"]
