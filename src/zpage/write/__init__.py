"""Changes records, together with their indexes."""
