"""From bytes to batches: archives, scripts, the entries that they list, and single objects."""
