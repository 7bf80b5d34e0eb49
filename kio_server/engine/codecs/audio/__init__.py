"""The bytes of audio files. `waves` recognises a file's format, and the other modules each read one."""
