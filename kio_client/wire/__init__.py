"""Private: how entries and calls travel between a client and a server."""
