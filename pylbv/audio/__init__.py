"""Audio in: files, archives and pipes become blocks of samples at one rate."""
