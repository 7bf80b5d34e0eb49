"""The gRPC service: a thin shell over the engine."""
