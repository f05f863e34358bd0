"""Which language is spoken. pipeline.py has the whole path of a recording."""
