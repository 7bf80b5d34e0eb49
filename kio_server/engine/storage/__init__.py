"""From names to bytes: files, gzip and commands, and what a name may reach."""
