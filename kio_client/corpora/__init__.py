"""From data dirs and named tables to keys, lengths and columns: what a `Dataset` is made of."""
