"""Likelihoods other than the Gaussian, each as Gaussian entries with other values and weights."""

from skwlra._models.bayes.likelihood.local import (
    EntryPosteriors,
    Likelihood,
    LikelihoodSums,
    WorkingEntries,
)

__all__ = ["EntryPosteriors", "Likelihood", "LikelihoodSums", "WorkingEntries"]
