"""The commands that search and read strings and hashes."""
