"""Many clients on one server for minutes, with cancels, bad requests and a killed worker: `make soak`."""
