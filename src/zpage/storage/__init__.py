"""What a collection stores besides its indexes: its schema in the catalog, and its records, with their key names."""
