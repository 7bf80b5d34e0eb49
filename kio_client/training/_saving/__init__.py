"""Passes over a whole dataset: saving it as a data dir, and computing its CMVN statistics."""
