"""Tools that derive new data directories from existing ones, and that validate one."""
