"""Yes/no data and counts, whose log odds or log rates are the matrix of low rank."""
