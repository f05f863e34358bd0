"""Diagonal Gaussian mixtures: the UBM, branch GMMs and Baum-Welch statistics."""
