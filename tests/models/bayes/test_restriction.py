"""Columns whose rows are not typical, and which therefore look too narrow."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from skwlra._data.opening import open_source
from skwlra._data.standardization import standardize
from skwlra._models.bayes.restriction import restriction_factors, uncensored
from tests.data.dask.arrays import lazy
from tests.helpers import bayesian


def restriction_of(X, weights=None, center="columns"):
    with open_source(X, weights, None, usual_weight=None, estimator=None) as source:
        return restriction_factors(source, standardize(source, center, None), centered=bool(center))


def factors_of(*arguments):
    return restriction_of(*arguments)[0]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("form", [np.asarray, lambda X: lazy(X, 700)])
def test_a_column_gets_the_size_that_it_has_in_all_rows(form):
    rng = np.random.default_rng(0)
    full = rng.normal(np.outer(np.linspace(0, 10, 2000), rng.uniform(1, 2, 20)), 0.1)
    X = np.where(rng.random(full.shape) < 0.3, np.nan, full)
    X[500:, 0] = np.nan
    factors = factors_of(form(X))
    assert_allclose(factors[0] * np.nanstd(X[:, 0]), full[:, 0].std(), rtol=0.1)
    assert np.all(factors[1:] == 1)


def test_the_question_that_leads_to_a_column_does_not_widen_it():
    rng = np.random.default_rng(0)
    asked = rng.random(300) < 0.3
    assert np.all(factors_of(np.c_[asked, np.where(asked, rng.normal(size=300), np.nan)]) == 1)


def test_the_order_of_equally_full_columns_does_not_matter():
    rng = np.random.default_rng(0)
    X = rng.normal(np.outer(np.linspace(0, 10, 200), rng.uniform(0.2, 2, 40)))
    X[50:, 0], order = np.nan, rng.permutation(40)
    assert_allclose(factors_of(X[:, order]), factors_of(X)[order])


def test_a_size_is_as_doubtful_as_its_error_in_random_rows():
    rng = np.random.default_rng(0)
    full = rng.normal(size=(200, 516))
    X = np.where(
        (rng.random(full.shape).argsort(axis=0) < 40) | (np.arange(516) < 16), full, np.nan
    )
    variances, errors = restriction_of(X)[1], np.log(np.nanstd(X, axis=0) / full.std(axis=0))
    assert_allclose(variances[:16], 0, atol=1e-4)
    assert np.mean(variances[16:]) == pytest.approx(np.mean(errors[16:] ** 2), rel=0.3)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(4, 30), st.sampled_from(["columns", None]))
def test_factors_are_finite_and_know_no_units(seed, n_rows, center):
    rng = np.random.default_rng(seed)
    X = np.outer(rng.poisson(1, n_rows), rng.integers(0, 3, 5)) + (rng.random((n_rows, 5)) < 0.1)
    X = np.where(rng.random(X.shape) < rng.uniform(0, 0.8, 5), np.nan, X)
    X[0], weights = 1, rng.lognormal(0, 2, X.shape) ** rng.integers(2)
    factors, units = factors_of(X, weights, center), 2.0 ** rng.integers(-20, 20, 5)
    assert np.all((factors >= 1) & (factors < 1e6))
    assert_allclose(factors_of(X * units, weights / units**2, center), factors, rtol=1e-6)


@pytest.mark.parametrize(("center", "n_columns", "rank"), [("columns", 12, 3), (None, 60, 8)])
def test_a_column_that_is_seen_over_part_of_a_trend_follows_the_rest(center, n_columns, rank):
    rng = np.random.default_rng(0)
    drifts = rng.normal(0, 0.05, (120, rank)).cumsum(axis=0) @ rng.normal(size=(rank, n_columns))
    signal = np.outer(np.linspace(0, 10, 120), rng.uniform(0.5, 2, n_columns)) + drifts
    X = rng.normal(signal, 0.25)
    X[30:, 0] = np.nan
    fills = bayesian(center=center).fit(X).predict_entries(np.arange(30, 120), 0)
    assert rms(fills - signal[30:, 0]) < 0.3 * rms(X[:30, 0].mean() - signal[30:, 0])


@pytest.mark.parametrize(("low", "high"), [(0.9, 1.0), (0.0, 0.2), (0.3, 0.6), (0.0, 1.0)])
def test_a_clipped_column_gets_the_size_of_its_values(low, high):
    values = norm.ppf(np.linspace(0, 1, 20_002)[1:-1, None], 5, 3)
    ends = norm.ppf([low, high], 5, 3)
    limits = {"below": values < ends[0], "above": values > ends[1]}
    options = {"usual_weight": None, "estimator": None, "limits": limits}
    with open_source(values.clip(*ends), None, None, **options) as source:
        assert_allclose(uncensored(source, standardize(source, "columns", None)).sizes, 3, 0.01)


def test_intervals_hold_in_columns_that_are_rarely_detected():
    held = []
    for rng in map(np.random.default_rng, range(3)):
        values = rng.normal(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12)), 0.4)
        limits = np.where(np.arange(12) < 3, np.quantile(values, 0.95, axis=0), -np.inf)
        below = values < limits
        model = bayesian().fit(np.maximum(values, limits), below=below)
        means, std = model.predict_entries(*np.nonzero(below), return_std=True)
        held.append(np.mean(np.abs(means - values[below]) < 1.645 * std))
    assert np.mean(held) > 0.7


def test_a_column_that_is_never_detected_gets_a_warning():
    X = np.random.default_rng(0).normal(size=(50, 4))
    X[:, 2] = 9
    with pytest.warns(UserWarning, match="Column 2 of X holds only limits"):
        bayesian().fit(X, below=X == 9)


def test_rows_in_which_mostly_zero_columns_are_flat_may_be_so_by_chance():
    X = np.zeros((40, 3))
    X[:5, :2], X[-1, :2] = np.arange(1, 6)[:, None] ** 2, 1e-3
    X[:, 2] = np.where(np.arange(40) >= 34, np.arange(40), np.nan)
    assert np.all(factors_of(X) == 1)
