"""Duplicates, speaker groups and folds."""
