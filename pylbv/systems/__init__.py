"""The subsystems. Each turns an utterance into a vector, and that into a score for each language."""
