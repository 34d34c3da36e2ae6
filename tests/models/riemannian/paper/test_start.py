import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import random_array

from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper import svd_start
from tests.models.riemannian.paper.problems import make_problem, orthonormality_error


def start(A, k):
    return svd_start(read_entries(A, dtype=np.float64), k, np.random.default_rng(0))


def assert_is_reproducible_svd_of_filled(A, k):
    U, x, V = point = start(A, k)
    means = np.nansum(A, axis=0) / np.maximum(np.sum(~np.isnan(A), axis=0), 1)
    filled = np.where(np.isnan(A), means, A)
    assert_allclose(x, np.linalg.svd(filled, compute_uv=False)[:k], atol=1e-9)
    assert_allclose(filled @ V, U * x, atol=1e-9)
    assert_allclose(filled.T @ U, V * x, atol=1e-9)
    assert max(orthonormality_error(U), orthonormality_error(V)) < 1e-13
    for first, second in zip(point, start(A, k), strict=True):
        assert_array_equal(first, second)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 8), st.integers(0, 999))
def test_is_the_svd_of_the_filled_matrix(m, n, k, seed):
    A, W, _ = make_problem(m, n, 1, seed)
    assert_is_reproducible_svd_of_filled(np.where(W > 0, A, np.nan), min(m, n, k))


@pytest.mark.parametrize("shape", [(50, 30), (30, 50)])
@pytest.mark.parametrize("k", [1, 5, 30])
@pytest.mark.parametrize("kind", ["zero", "constant", "rank 2", "identity", "empty lines"])
def test_handles_degenerate_matrices(shape, k, kind):
    holed = make_problem(*shape)[0]
    holed[3] = holed[:, -1] = np.nan
    A = {
        "zero": np.zeros(shape),
        "constant": np.ones(shape),
        "rank 2": make_problem(*shape, k=2, noise=0)[0],
        "identity": np.eye(*shape),
        "empty lines": holed,
    }[kind]
    assert_is_reproducible_svd_of_filled(A, k)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scales_with_the_data(scale):
    A = make_problem(40, 30)[0]
    assert_allclose(start(scale * A, 3)[1] / scale, start(A, 3)[1])


def test_never_densifies():
    A = random_array((4000, 3000), density=1e-3, random_state=0)
    tracemalloc.start()
    start(A, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4000 * 3000 * 8 / 10
