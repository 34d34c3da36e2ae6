"""The transposing kernel against a dense transpose."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from skwlra._data.input import read_entries
from skwlra._data.opening import source_of
from skwlra._models.bayes.pilot import find_outliers
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import check_settings
from skwlra._optim.transposed import transposed
from tests.helpers import each_dtype, planted, wlra


@each_dtype
@pytest.mark.parametrize("weighted", [False, True])
def test_the_other_side_holds_the_standardised_cells(weighted, dtype):
    X, W = planted((300, 500))
    X[3], X[:, 7] = np.nan, np.nan
    W = np.where(np.isnan(X), 0.0, W if weighted else 1.0)
    source = source_of(read_entries(X.astype(dtype), W if weighted else None))
    assert len(source.blocks) > 1
    settings = check_settings(wlra(scale="std").get_params(), find_outliers)
    objective = Problem.of(source, settings).objective
    known, other = objective.standardization, transposed(objective)

    turned = other.source.entries
    expected = np.nan_to_num((X - known.center) / known.scale / known.unit)
    values = csr_array((turned.values, turned.indices, turned.indptr), turned.shape)
    assert values.has_canonical_format
    assert_allclose(values.toarray(), expected.T, atol=1e-5)
    W /= W[W > 0].mean()
    assert_allclose(other.standardization.masses, [W.sum(axis=1), (W**2).sum(axis=1)], rtol=1e-5)
