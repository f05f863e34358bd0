"""Readers of data directories, manifests, utterances, keys and scores."""
