"""`pylbv train`: run.sh with settings chosen for the data, in a directory that is removed on success."""
