"""From the rows that match to a page of them in order."""
