"""Chooses between the C extension and the numpy twins."""

ENGINE = "numpy"
