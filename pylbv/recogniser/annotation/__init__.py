"""Annotate a corpus: identify the language of each row, and check the language that the row claims."""
