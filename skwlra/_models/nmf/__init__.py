"""The fit of `WeightedNMF`."""
