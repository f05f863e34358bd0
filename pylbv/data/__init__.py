"""Data directories: reading and checking them, the sets of an experiment, and the tools that make new ones."""
