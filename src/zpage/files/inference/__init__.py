"""Works out the type and the indexes of each column from its cells."""
