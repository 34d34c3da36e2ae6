import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skwlra.datasets import make_weighted_low_rank


def test_weights_are_the_inverse_variances_of_the_noise():
    data = make_weighted_low_rank(
        2000, 100, 5, noise=0.2, noise_ratio=100, missing=0.3, random_state=0
    )
    observed = ~np.isnan(data.X)
    sigma = data.weights[observed] ** -0.5
    errors = (data.X - data.truth)[observed] / sigma
    assert_allclose([errors[sigma < 0.2].std(), errors[sigma > 0.2].std()], 1, atol=0.02)
    assert_allclose(np.quantile(sigma, [0, 0.5, 1]), [0.02, 0.2, 2], rtol=0.03)
    assert_allclose([observed[:1000].mean(), observed[1000:].mean()], 0.7, atol=0.01)
    assert_allclose(np.mean(data.truth**2), 1, atol=0.05)
    assert np.linalg.matrix_rank(data.truth) == 5
    assert_allclose(data.embedding @ data.components, data.truth, atol=1e-12)
    assert_allclose(data.components @ data.components.T, np.eye(5), atol=1e-12)


@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    missing=st.sampled_from([0, 0.5, 1 - 1e-16]),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 99),
)
def test_sparse_and_dense_are_one_problem(shape, missing, dtype, seed):
    options = {"missing": missing, "dtype": dtype, "random_state": seed}
    dense = make_weighted_low_rank(*shape, 1, **options)
    sparse = make_weighted_low_rank(*shape, 1, sparse=True, **options)
    assert_array_equal(sparse.X.toarray(), np.nan_to_num(dense.X))
    assert_array_equal(sparse.weights.toarray(), dense.weights)
    assert_array_equal(dense.weights == 0, np.isnan(dense.X))
    assert {array.dtype for array in [*dense.values(), sparse.X, sparse.weights]} == {
        np.dtype(dtype)
    }


def test_no_noise_gives_the_truth_and_finite_weights():
    data = make_weighted_low_rank(noise=0, missing=0, noise_ratio=1, random_state=0)
    assert_allclose(data.X, data.truth, atol=1e-12)
    assert_array_equal(data.weights, 1)


def test_sparse_never_forms_the_matrix():
    data = make_weighted_low_rank(10**6, 10**6, 1, missing=1 - 1e-8, sparse=True, random_state=0)
    assert 9500 < data.X.nnz < 10500
    assert data.truth is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_samples", 0),
        ("rank", 31),
        ("noise", -1),
        ("noise", 1e-200),
        ("noise_ratio", 0.5),
        ("missing", 1),
        ("sparse", "yes"),
        ("dtype", int),
        ("random_state", "a"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        make_weighted_low_rank(**{name: value})


def test_only_the_generator_works_without_pandas():
    script = """
import sys
sys.modules["pandas"] = None
from skwlra.datasets import *
make_weighted_low_rank()
for function in from_long_table, read_movielens, read_netflix, read_ratings:
    try:
        function("absent")
    except ImportError as error:
        print(error)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.count("pip install pandas") == 4, process.stderr
