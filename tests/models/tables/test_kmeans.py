"""The clusters from which mixtures start depend on neither units nor threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from skwlra._models.tables.kmeans import partition


def centers(X):
    return partition(scale(X), 16, np.random.default_rng(0))


@pytest.mark.parametrize("n_values", [2, 5], ids=["fewer distinct rows than clusters", "ties"])
@pytest.mark.parametrize("seed", range(3))
def test_units_do_not_change_the_clusters_of_whole_numbers(n_values, seed):
    X = np.random.default_rng(seed).integers(n_values, size=(320, 3)).astype(float)
    assert_allclose(centers(2.54 * X + 7), centers(X), atol=1e-5)


def test_threads_do_not_change_the_clusters():
    X, found = np.random.default_rng(0).normal(size=(5000, 8)), []
    for count in (1, 4):
        with threadpool_limits(count, "openmp"):
            found.append(centers(X))
    assert_array_equal(*found)
