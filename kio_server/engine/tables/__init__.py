"""Open tables: their indexes, their versions, and the cache that a server's clients share."""
