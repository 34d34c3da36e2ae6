"""The imputer's logistic model of two-valued columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from skwlra import WLRAImputer
from tests.data.dask.arrays import lazy


def votes(m=120, n=60, seed=0):
    """The answers with holes, and their true chances."""
    rng = np.random.default_rng(seed)
    chances = expit(np.outer(rng.normal(size=m), rng.normal(0, 4, n)) + rng.normal(0, 2, n))
    answers = 1.0 * (rng.random((m, n)) < chances)
    return np.where(rng.random((m, n)) < 0.2, np.nan, answers), chances


def distance(filled, chances, X):
    return np.sqrt(np.mean((filled - chances)[np.isnan(X)] ** 2))


@pytest.fixture(scope="module")
def fitted():
    X, chances = votes()
    return X, chances, WLRAImputer(random_state=0).fit(X)


def test_fills_are_nearer_the_true_chances_than_any_linear_ones(fitted):
    X, chances, imputer = fitted
    linear = WLRAImputer(n_clusters=1, random_state=0).fit_transform(X)
    filled = imputer.transform(X)
    assert distance(filled, chances, X) < 0.9 * distance(linear, chances, X)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert "logistic" in imputer._state
    assert 0.5 < imputer.mixture_weight_ <= 1


def test_the_two_values_and_the_unit_of_equal_weights_do_not_matter(fitted):
    X, _, imputer = fitted
    sizes, weights = np.linspace(0.5, 1.5, X.shape[1]), np.full(X.shape, 1e6)
    filled = WLRAImputer(random_state=0).fit_transform(sizes * X - 0.3, weights=weights)
    assert_allclose((filled + 0.3) / sizes, imputer.transform(X), atol=1e-4)


def test_rows_get_the_same_fills_alone_lazily_and_after_pickling(fitted):
    X, _, imputer = fitted
    filled, stored = imputer.transform(X), pickle.dumps(imputer._state)
    assert b"skwlra" not in stored
    assert_array_equal(pickle.loads(pickle.dumps(imputer)).transform(X), filled)
    assert_allclose(imputer.transform(X[[3]]), filled[[3]], atol=1e-8)
    assert_allclose(imputer.transform(lazy(X, 50)).compute(), filled, atol=1e-8)


def test_empty_rows_and_other_values_get_chances(fitted):
    X, _, imputer = fitted
    rows = np.tile(X[0], (4, 1))
    rows[0], rows[1:, np.flatnonzero(X[0] == 1)[0]] = np.nan, [0.5, 2, -1e30]
    filled = imputer.transform(rows)
    assert np.all(np.abs(filled[np.isnan(rows)] - 0.5) <= 0.5)
    assert np.abs(filled[0] - np.nanmean(X, axis=0)).mean() < 0.05


def test_labels_get_the_likelier_one_beside_a_column_of_numbers():
    X, chances = votes()
    frame = pd.DataFrame(X).map(lambda x: "ny"[int(x)], na_action="ignore").add_prefix("vote")
    frame["age"] = np.random.default_rng(1).normal(50, 10, len(X))
    imputer = WLRAImputer(random_state=0).set_output(transform="pandas")
    yes = imputer.fit_transform(frame).drop(columns="age").to_numpy() == "y"
    assert "logistic" in imputer._state
    assert np.mean((yes == (chances > 0.5))[np.isnan(X)]) > 0.93


def test_draws_are_answers_about_those_chances():
    X, chances = votes()
    imputer = WLRAImputer(sample_posterior=True, random_state=0).fit(X)
    draws = np.array([imputer.transform(X) for _ in range(20)])
    assert set(np.unique(draws)) == {0, 1}
    assert np.corrcoef(draws.mean(axis=0)[np.isnan(X)], chances[np.isnan(X)])[0, 1] > 0.9


@pytest.mark.parametrize("related", [False, True])
def test_it_is_not_kept_for_noise_or_where_numbers_say_more(related):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(400, 4))
    X = np.hstack([(numbers if related else rng.normal(size=(400, 4))) > 0, numbers])
    X[rng.random(X.shape) < 0.2] = np.nan
    assert "logistic" not in WLRAImputer(random_state=0).fit(X)._state
