"""The codecs of all kinds but audio, one module for each family."""
