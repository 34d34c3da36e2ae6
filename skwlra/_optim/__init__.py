"""The objective with its losses, penalties and geometry, its solvers, and the stopping rule."""
