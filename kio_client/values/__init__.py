"""Conversion between the packed entries of a `Batch` and the Python values that users hold."""
