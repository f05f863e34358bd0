"""A replication of the backends paper's comparison on an experiment's classifier scores."""
