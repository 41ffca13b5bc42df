"""The commands for sorted lists of integers."""
