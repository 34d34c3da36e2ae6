"""Side information: features of rows or columns, which move the means of their priors."""
