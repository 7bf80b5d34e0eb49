"""The commands that write or copy a whole corpus."""
