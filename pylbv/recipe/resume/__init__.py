"""Find the stale steps of an experiment, and resume a stopped run."""
