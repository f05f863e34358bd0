"""A trained model: its contents, its effort and its description."""
