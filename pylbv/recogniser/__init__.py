"""A trained model as a whole, and what users do with one."""
