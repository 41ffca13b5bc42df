"""From a user's conditions to the rows that match."""
