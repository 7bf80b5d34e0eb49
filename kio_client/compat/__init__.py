"""kaldi_native_io's readers, writers and functions. docs/migrating.md lists where they differ from it."""
