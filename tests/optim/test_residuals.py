"""`residuals` and `score_samples`, beside refits without each entry."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skwlra import WeightedNMF
from tests.data.dask.arrays import lazy
from tests.helpers import bayesian, planted, to_sparse, wlra

MODELS = {
    "squared": wlra(lam=1e-3),
    "student": wlra(lam=1e-3, loss="student"),
    "both": wlra(lam=0.1, center="both", penalty="nuclear", scale="weights"),
    "bayesian": bayesian(4),
    "bayesian student": bayesian(4, loss="student"),
}
X, W = planted((400, 15))


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param].fit(X[:300], weights=W[:300])


def test_the_residuals_of_new_rows_are_standard_normal(model):
    residuals = model.residuals(X[300:], weights=W[300:])
    assert np.array_equal(np.isnan(residuals), np.isnan(X[300:]))
    assert abs(np.nanmean(residuals)) < 0.1
    assert np.nanstd(residuals) == pytest.approx(1, abs=0.12)
    scores = model.score_samples(X[300:], weights=W[300:])
    assert_allclose(scores, -np.nanmean(residuals**2, axis=1))


@pytest.mark.parametrize("model", [wlra(2), wlra(2, lam="auto"), WeightedNMF(2, random_state=0)])
def test_rows_far_more_precise_than_the_training_rows_are_not_flagged(model):
    rng, sigmas = np.random.default_rng(0), np.repeat([[0.3], [0.003]], 200, axis=0)
    table = rng.normal(rng.gamma(2, 1, (400, 2)) @ rng.gamma(1, 1, (2, 30)), sigmas)
    model.fit(table[:200], weights=sigmas[:200] ** -2)
    assert 0.6 < np.std(model.residuals(table[200:], weights=sigmas[200:] ** -2)) < 1.4


def test_a_residual_is_the_studentised_error_of_a_refit():
    model = wlra(lam=0).fit(X, weights=W)
    seen = np.flatnonzero(~np.isnan(X[0]))
    V, x, w = model.components_.T[seen], (X[0] - model.mean_)[seen], W[0, seen]
    expected = []
    for entry in range(len(seen)):
        others = np.arange(len(seen)) != entry
        inverse = np.linalg.inv(V[others].T * w[others] @ V[others])
        error = x[entry] - V[entry] @ inverse @ V[others].T @ (w * x)[others]
        expected.append(error / np.sqrt(1 / w[entry] + V[entry] @ inverse @ V[entry]))
    sigma = np.sqrt(model.noise_variance_ * 399 / 400 * W[~np.isnan(X)].mean())
    assert_allclose(model.residuals(X[:1], weights=W[:1])[0, seen], np.array(expected) / sigma)


def test_a_spike_is_positive_and_makes_its_row_the_strangest(model):
    rows = np.nan_to_num(model.inverse_transform(model.transform(X[:9], weights=W[:9])))
    rows[4, 6] += 3
    rows[8] = np.nan
    residuals, scores = (
        model.residuals(rows, weights=W[:9]),
        model.score_samples(rows, weights=W[:9]),
    )
    assert np.nanargmax(residuals) == 4 * 15 + 6
    assert (scores.argmin(), scores[8]) == (4, 0)


def test_they_come_in_the_form_of_the_input(model):
    rows, weights = X[:6], W[:6]
    expected = model.residuals(rows, weights=weights)
    frame = pd.DataFrame(rows, index=list("abcdef"))
    found = model.residuals(frame, weights=weights)
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected, index=frame.index))
    found = model.residuals(to_sparse(rows), weights=weights)
    assert_allclose(found.data, expected[~np.isnan(rows)])
    assert_allclose(model.residuals(lazy(rows, (4, -1)), weights=weights).compute(), expected)
    with pytest.warns(UserWarning, match="feature names"):
        assert isinstance(model.residuals(pl.DataFrame(rows), weights=weights), pl.DataFrame)
