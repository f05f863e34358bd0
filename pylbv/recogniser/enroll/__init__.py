"""Enrollment: add, adapt, replace or drop a model's languages without its training audio."""
