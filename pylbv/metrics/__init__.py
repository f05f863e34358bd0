"""Evaluation metrics for language recognition, computed from arrays of scores and labels."""
