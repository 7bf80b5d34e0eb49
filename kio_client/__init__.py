"""Kaldi tables, local or served, as numpy arrays."""
