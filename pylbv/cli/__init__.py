"""The `pylbv` command, one module for each sub-command."""
