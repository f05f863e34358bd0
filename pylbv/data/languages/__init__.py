"""Language names and branches."""
