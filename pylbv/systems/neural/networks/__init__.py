"""The encoders themselves: Whisper in ONNX Runtime, and the wav2vec2 family in torch."""
