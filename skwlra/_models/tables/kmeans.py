"""k-means clustering of a table's rows, from which the imputer's mixtures start."""

from functools import cache

import numpy as np
from sklearn import config_context
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController

from skwlra._utils.blas import serial_blas
from skwlra._utils.typing import Array

# Rough clusterings differ more from each other, which helps their average.
_LLOYD_STEPS = 5


@cache  # finding the libraries takes longer than the clustering
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def partition(points: Array, count: int, rng: np.random.Generator) -> Array:
    """The centres of `count` clusters of standardised points, from a random start."""
    if not points.shape[1]:  # the scores of a model of rank zero
        return points[:count]
    # Whole-number tables have exact ties, which rounding, and so a column's unit, must not decide.
    points = points + np.random.default_rng(0).normal(scale=1e-6, size=points.shape)
    start = points[rng.choice(len(points), count, replace=False)]
    unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
    with unchecked, serial_blas, _openmp().limit(limits=1):  # threads would add up in any order
        kmeans = KMeans(count, init=start, max_iter=_LLOYD_STEPS, tol=0).fit(points)
    return kmeans.cluster_centers_


def nearest(points: Array, centers: Array) -> Array:
    """The index of each point's nearest centre. A tie within rounding goes to the first."""
    distances = np.sum(centers**2, axis=1) - 2 * points @ centers.T
    return np.argmax(distances <= distances.min(axis=1, keepdims=True) + 1e-8, axis=1)
