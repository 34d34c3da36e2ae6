"""Random row regressions with chosen row lengths."""

from dataclasses import dataclass

import numpy as np
import pytest

from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block
from skwlra._utils.route import route

each_size = pytest.mark.parametrize("k", [1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 128])
each_weighting = pytest.mark.parametrize("weighted", [True, False], ids=["weighted", "plain"])


@dataclass(frozen=True)
class Case:
    entries: Entries
    rows: np.ndarray
    scaling: np.ndarray
    design: np.ndarray
    ridge: np.ndarray

    @property
    def block(self):
        return Block(self.entries, self.rows, int(np.diff(self.entries.indptr)[self.rows].max()))

    @property
    def regression(self):
        return Regression.of(self.scaling, self.design, self.ridge, self.entries.dtype)

    @property
    def data(self):
        """The first arguments of every reference."""
        return self.entries, self.rows, self.scaling

    @property
    def problem(self):
        """The first arguments of the references that solve rows."""
        return *self.data, self.design, self.ridge

    @property
    def tolerance(self):
        """For arithmetic in the data's own precision."""
        return 2e-5 if self.entries.dtype == np.float32 else 1e-12


def by_both_routes(function, *arguments):
    """What it returns through the kernels, and through their twins."""
    with route(twins=False):
        of_kernels = function(*arguments)
    with route(twins=True):
        return of_kernels, function(*arguments)


def unit_columns(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


def make_case(lengths, n, k, dtype=np.float64, weighted=True, *, ridge=0.1, zeros=0.1, seed=0):
    """Rows of the given lengths, visited out of order, and a complete row that is not visited.

    If `weighted`, a share `zeros` of the weights is zero.
    """
    rng = np.random.default_rng(seed)
    lengths = [n, *lengths]
    indices = np.concatenate([np.sort(rng.choice(n, count, replace=False)) for count in lengths])
    size = len(indices)
    values = rng.normal(1, 2, size).astype(dtype)
    weights = rng.uniform(0.2, 3, size) * (rng.random(size) >= zeros) if weighted else None
    entries = Entries(np.cumsum([0, *lengths]), indices, values, weights, n)
    factors, column_weights = rng.uniform(0.5, 2, (2, n))
    scaling = make_scaling(rng.normal(size=n), factors, column_weights, rng.normal(size=n))
    rows = rng.permutation(np.arange(1, len(lengths), dtype=np.int64))
    design = unit_columns(rng.normal(size=(n, k)))
    return Case(entries, rows, scaling, design, ridge * rng.uniform(0.5, 2, k))


def ragged_case(k, dtype, weighted):
    """Nineteen rows, from empty to complete, with lengths around k and the Gram kernel's chunks."""
    n = 1100
    lengths = [0, 0, 1, 2, 3, k // 2, k - 1, k, k + 1, 2 * k]
    lengths += [63, 64, 65, 127, 128, 129, 1001, 1025, n]
    return make_case(lengths, n, k, dtype, weighted, seed=k)
