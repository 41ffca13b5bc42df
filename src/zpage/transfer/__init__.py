"""Takes all of a collection's data out, for a copy or an export."""
