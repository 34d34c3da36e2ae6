"""Full-batch solvers, one a file. They see an objective, never the storage of the data."""
