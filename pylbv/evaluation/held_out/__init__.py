"""Evaluation without a test set: cross-validated accuracy, and detection of mislabelled utterances."""
