"""Running jobs, locally or on a cluster."""
