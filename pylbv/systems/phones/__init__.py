"""Phonotactics: from speech, through a lattice of phones, to a sparse vector of n-gram frequencies."""
