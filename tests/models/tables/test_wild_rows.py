"""Rows of totals and of codes spoil no other row, while genuine far values are followed."""

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from skwlra import WLRAImputer

EXTRA_ROWS = {
    "total": lambda X: np.nansum(X, axis=0),
    "subtotals": lambda X: [np.nansum(part, axis=0) for part in (X, *np.array_split(X, 3))],
    "cents": lambda X: 100 * X[::20],
    "cents in one column": lambda X: np.where(np.arange(X.shape[1]) == 1, 100, 1) * X[::14],
    "one code": lambda X: np.full(X.shape[1], -999),
    "many codes": lambda X: np.full((10, X.shape[1]), -999),
    "dead sensors": lambda X: np.where(np.arange(X.shape[1]) > 0, -999, X[:10]),
    "code in one column": lambda X: np.where(np.arange(X.shape[1]) == 1, -999, X[:12]),
}


def with_holes(truth, seed):
    return np.where(np.random.default_rng(seed).random(truth.shape) < 0.15, np.nan, truth)


def error(X, truth, **parameters):
    """In the holes of the first rows, in standard deviations."""
    fills = WLRAImputer(random_state=0, **parameters).fit_transform(X)[: len(truth)]
    return np.sqrt(np.mean(((fills - truth) / truth.std(axis=0))[np.isnan(X[: len(truth)])] ** 2))


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize("extra", EXTRA_ROWS)
def test_the_ordinary_rows_are_filled_as_well_as_without_them(load, extra):
    X = with_holes(truth := load().data, 1)
    assert error(np.vstack([X, EXTRA_ROWS[extra](X)]), truth) < 1.15 * error(X, truth)


def test_far_ties_that_a_flag_explains_are_genuine():
    rng = np.random.default_rng(0)
    works = np.arange(200) % 13 > 0
    hours = works * rng.normal(40, 0.5, 200)
    X = np.column_stack([hours, works, rng.normal(size=(200, 2))])
    filled = WLRAImputer(random_state=0).fit(X).transform([[np.nan, 0, 0, 0]])
    assert filled[0, 0] < 10


def test_the_largest_rows_of_long_tailed_columns_follow_their_linear_relation():
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        truth = np.exp(rng.normal(2.3 * rng.normal(size=(250, 1)), 0.1, (250, 6)))
        X = with_holes(truth, seed)
        ratios.append(error(X, truth) / error(X, truth, n_clusters=1))
    assert np.mean(ratios) < 2


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_are_zero_in_most_columns_get_zeros(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 6)) + 0.3 * rng.normal(size=(400, 6))
    truth[:, :4] = 100 + 3 * truth[:, :4]
    truth[is_closed := rng.random(400) < 0.07, :4] = 0
    X = with_holes(truth, seed + 9)
    fills = WLRAImputer(random_state=0).fit_transform(X)[is_closed, :4]
    assert np.abs(fills[np.isnan(X[is_closed, :4])]).mean() < 10
