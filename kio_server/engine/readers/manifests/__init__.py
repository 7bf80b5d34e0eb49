"""Corpora that a manifest or tar shards describe. Each format is one module, listed in `formats.py`."""
