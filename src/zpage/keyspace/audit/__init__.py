"""The TTL audit: how many keys each family has, their memory, and how long they have to live."""
