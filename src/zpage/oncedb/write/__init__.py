"""The commands that write a record together with its indexes."""
