"""Products with a sparse matrix, beside dense ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import random_array

from skwlra._backend.products import pair_counts, sparse_times
from tests.helpers import each_dtype

pytestmark = pytest.mark.usefixtures("on_twins")


@each_dtype
@pytest.mark.parametrize("width", [1, 7, 16, 17, 33, 100])
@pytest.mark.parametrize("n_rows", [1, 200], ids=["in place", "by copied strips"])
def test_a_product_is_the_dense_one(n_rows, width, dtype):
    matrix = random_array((n_rows, 30), density=0.15, format="csr", dtype=dtype, rng=width)
    dense = np.random.default_rng(0).normal(size=(width, 30)).astype(dtype).T
    found = sparse_times(matrix, dense)
    assert found.dtype == dtype
    assert_allclose(found, matrix.toarray() @ dense, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("density", [0.0, 0.03, 0.5])
def test_pairs_are_counted(density):
    ones = random_array((300, 80), density=density, format="csr", dtype=np.float32, rng=0).ceil()
    assert_array_equal(pair_counts(ones), np.tril(ones.toarray().T @ ones.toarray()))
