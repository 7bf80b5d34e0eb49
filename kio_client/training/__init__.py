"""Private: datasets, batch plans and loaders. Their public names are exported by `kio_client`."""
