"""Kaldi's archives and pipes."""
