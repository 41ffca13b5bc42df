"""What every route shares: the parameters of a request, and the JSON of a response."""
