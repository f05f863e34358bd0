"""The acoustic front end: MFCC, energy VAD, normalisation and shifted deltas."""
