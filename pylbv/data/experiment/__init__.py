"""The data sets of an experiment: stage 0's checks and tables."""
