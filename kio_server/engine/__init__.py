"""The Kaldi I/O engine: blocking and thread-safe, behind both local paths and the service."""
