"""Goes through every key of a server or cluster, in short steps."""
