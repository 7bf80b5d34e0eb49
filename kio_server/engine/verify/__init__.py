"""The engine's part of `kio verify`: it reads every entry in full, and reports what it finds."""
