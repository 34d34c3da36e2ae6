"""Mean-field variational Bayes for a_ij = u_i·v_j + b_i + μ_j + noise."""
