"""What every layer shares: errors, keys, kinds, specifiers, options, `Batch` and the `Backend` protocol."""
