"""Likelihoods other than the Gaussian, each as Gaussian entries with other values and weights."""

from skwlra._models.bayes.likelihood.local import Likelihood, Local, Step, Tally

__all__ = ["Likelihood", "Local", "Step", "Tally"]
