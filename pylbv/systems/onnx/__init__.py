"""ONNX Runtime, which runs Whisper and the 8-bit products of the i-vector systems."""

import os

# ONNX Runtime's own builds report to Microsoft, unless this is set before it is imported. Its API comes too late.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
