"""The head: the small network that learns from the output of the preprocessors.

Its arithmetic is written once, in the operations of ``Ops``: torch trains it, NumPy serves it, and
ONNX exports it. It knows nothing of tables, targets or estimators. Start with ``forward.py``.
"""
