"""Data preparation for NIST's corpora, Common Voice, FLEURS, VoxLingua107, MGB-3 and the synthetic demo corpus."""
