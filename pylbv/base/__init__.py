"""What every program needs: threads, progress, safe files, text tables, options and the HDF5 form of models."""
