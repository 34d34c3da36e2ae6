"""Errors of entries that are left out of a Bayesian row, by a downdate of its posterior."""

import numpy as np
import pytest

from skwlra._backend.gaussians import Gaussians, packed_length
from skwlra._backend.uncertain_regression import UncertainRegression
from skwlra._data.input import read_entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import make_scaling


@pytest.mark.parametrize("row_offsets", [0, 1])
def test_under_certain_columns_they_are_those_of_a_solve_without_the_entry(row_offsets):
    rng, rank, size = np.random.default_rng(0), 2, 2 + row_offsets
    X, W, means = rng.normal(size=(5, 7)), rng.gamma(1, size=(5, 7)), rng.normal(size=(7, rank + 1))
    entries = read_entries(X, W)
    columns = Gaussians(means, np.zeros((7, packed_length(rank + 1))))
    scaling = make_scaling(0.0, 1.0, np.full(7, entries.weight_unit))
    problem = UncertainRegression(scaling, columns, rank, np.eye(size), np.zeros(size))
    found = np.stack(problem.cavities(entries, problem.solve(source_of(entries)).lines))

    design, values = np.column_stack([means[:, :rank], np.ones(7)])[:, :size], X - means[:, rank]
    for i, j in np.ndindex(X.shape):
        weighted = design.T * W[i] * (np.arange(7) != j)
        gains = np.linalg.solve(weighted @ design + np.eye(size), design[j])
        expected = values[i, j] - gains @ weighted @ values[i], gains @ design[j]
        assert found[:, 7 * i + j] == pytest.approx(expected)
