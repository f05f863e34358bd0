"""Backends, which map scores to calibrated log-likelihoods, and the linear classifiers that use the same maths."""
