"""Columns whose rows are not typical, and which therefore look too narrow."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skwlra._data.opening import open_source
from skwlra._data.standardization import standardize
from skwlra._models.bayes.restriction import restriction_factors
from tests.data.dask.arrays import lazy
from tests.helpers import bayesian


def factors_of(X, weights=None, center="columns"):
    with open_source(X, weights, None, usual_weight=None, estimator=None) as source:
        return restriction_factors(source, standardize(source, center, None), centered=bool(center))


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
