"""Several datasets in one epoch."""
