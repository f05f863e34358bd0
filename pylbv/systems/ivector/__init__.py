"""Total and language branch variability: the subspaces, their training, and i-vector extraction."""
