"""ONNX to Kernel."""

from gpnpu_perf.compiler.pipeline import compile_onnx

__all__ = ["compile_onnx"]
