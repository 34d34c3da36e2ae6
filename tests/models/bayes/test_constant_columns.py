"""Columns whose entries are all equal leave the others as they were."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

from skwlra import WLRAImputer
from tests.helpers import assert_close, bayesian


def digits(n_rows=60):
    """Without their blank pixels, and with a tenth hidden."""
    full = load_digits().data[:n_rows]
    full = full[:, full.std(axis=0) > 0]
    return full, np.where(np.random.default_rng(0).random(full.shape) < 0.1, np.nan, full)


def with_sevens(X, count):
    sevens = np.where(np.random.default_rng(1).random((len(X), count)) < 0.1, np.nan, 7.0)
    return np.hstack([X, sevens])


@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("settings", [{}, {"noise": "common"}, {"center": "both"}], ids=str)
def test_the_others_keep_their_rank_and_their_fills(settings, count):
    _, X = digits()
    alone, wider = (bayesian(**settings).fit(Y) for Y in (X, with_sevens(X, count)))
    assert wider.n_active_components_ == alone.n_active_components_
    fills = wider.reconstruct(with_sevens(X, count))
    assert_close(fills[:, :-count], alone.reconstruct(X), 0.05)
    assert_allclose(fills[:, -count:], 7.0, atol=0.1 if "center" in settings else 1e-6)


def test_the_others_keep_their_error_bars():
    _, X = digits(200)
    alone, wider = (
        bayesian().fit(Y).reconstruct(Y, return_std=True)[1] for Y in (X, with_sevens(X, 100))
    )
    assert np.median(wider[:, :-100] / alone) == pytest.approx(1.0, abs=0.03)


def test_the_imputer_fills_the_others_as_well():
    full, X = digits()
    alone, wider = (
        np.std(WLRAImputer(random_state=0).fit_transform(Y)[:, : X.shape[1]] - full)
        for Y in (X, with_sevens(X, 16))
    )
    assert wider < 1.03 * alone


def test_a_few_equal_ratings_are_still_taken_for_chance():
    rng = np.random.default_rng(0)
    X = np.clip(np.round(rng.normal(rng.normal(3, 0.5, (40, 1)), 1.0, (40, 60))), 1, 5)
    X[rng.random(X.shape) < 0.7] = np.nan
    X[:2, 0], X[2:, 0] = 5.0, np.nan
    assert bayesian(center="both").fit(X).reconstruct(X)[2:, 0].mean() < 4


def test_a_table_of_little_else_is_fitted():
    X = np.zeros((6, 300))
    X[:, 0], X[0, 1] = np.arange(6), np.nan
    values, std = bayesian().fit(X).reconstruct(X, return_std=True)
    assert np.abs(values[:, 1:]).max() < 1e-6
    assert np.isfinite(std).all()


@pytest.mark.parametrize("seed", [3, 5])
def test_thumbs_that_are_mostly_up_keep_sane_fills_and_error_bars(seed):
    rng = np.random.default_rng(seed)
    odds = 2 + rng.normal(size=(300, 1)) + rng.normal(size=(300, 2)) @ rng.normal(0, 0.7, (2, 400))
    is_seen = rng.random(odds.shape) < 0.3 / np.sqrt(1 + np.arange(400))
    X = np.where(is_seen, rng.logistic(odds) > 0, np.nan)
    values, std = bayesian(center="both").fit(X).reconstruct(X, return_std=True)
    assert np.abs(values - 0.5).max() < 5
    assert np.median(std) < 0.5
