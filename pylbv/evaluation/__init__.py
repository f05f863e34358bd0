"""Evaluation of scores against a key: matching, export, cross-validation, the report and the backend study."""
