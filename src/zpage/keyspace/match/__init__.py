"""Which keys a scan keeps: by name, type, TTL and value."""
