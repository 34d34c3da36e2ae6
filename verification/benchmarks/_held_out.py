"""Real data with a tenth of its entries held out, and the error on those."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from sklearn.datasets import load_digits

from skwlra._typing import Array
from verification.benchmarks._data import Problem, load
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report

_WEIGHTED = ("sdss_qso_restframe", "mortality_fr_male", "pmf_baltimore", "pmf_stlouis")


@dataclass(frozen=True)
class Split:
    train: Problem
    cells: tuple[Array, Array]
    values: Array
    weights: Array
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def error(self, predictions: Array) -> float:
        """The weighted RMS error of a value for each held cell, or of a completed matrix."""
        predictions = predictions[self.cells] if predictions.ndim == 2 else predictions
        squares = (np.clip(predictions, *self.bounds) - self.values) ** 2
        return float(np.sqrt(np.average(squares, weights=self.weights)))


def _hold_out(name: str, X: Array, W: Array | None, seed: int) -> Split:
    weights = 1.0 * ~np.isnan(X) if W is None else W.astype(np.float64)
    rows, columns = np.nonzero(weights)
    held = np.random.default_rng(seed).random(len(rows)) < 0.1
    cells, train = (rows[held], columns[held]), X.astype(np.float64)
    train[cells] = np.nan
    problem = Problem(name, train, None if W is None else weights * ~np.isnan(train))
    return Split(problem, cells, X[cells], weights[cells])


def splits(name: str, options: Options, report: Report) -> Iterator[Split]:
    """MovieLens's five official folds, or one random split. An absent file gives none."""
    if name == "digits":
        X = load_digits().data
        yield _hold_out(name, X[:400, 16:40] if options.quick else X, None, options.seed)
    elif name != "ml100k":
        if arrays := load(name, ("X", "W") if name in _WEIGHTED else ("X",), options, report):
            yield _hold_out(name, arrays[0], arrays[1] if name in _WEIGHTED else None, options.seed)
    elif arrays := load(name, ("row", "col", "value", "shape", "fold"), options, report):
        rows, columns, values, shape, folds = arrays
        for held in (folds == fold for fold in np.unique(folds)):
            X = csr_array((values[~held], (rows[~held], columns[~held])), shape=tuple(shape))
            cells = rows[held], columns[held]
            yield Split(Problem(name, X), cells, values[held], np.ones(held.sum()), (1, 5))
