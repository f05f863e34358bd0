"""Which language is spoken when."""
