"""The fit of `RiemannianWLRA`: starts, lam and rank, SGD, streaming, checkpoints and factors."""
