"""Rows with huge, honest error bars are as good as empty."""

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from skwlra import RiemannianWLRA


def with_noisy_rows(truth, share, noise, seed, gaps=0.2):
    rng = np.random.default_rng(seed)
    is_noisy = rng.random((len(truth), 1)) < share
    X = truth + is_noisy * noise * rng.normal(size=truth.shape)
    X[rng.random(X.shape) < gaps] = np.nan
    return X, np.where(is_noisy, noise, 0.3) ** -2.0


@pytest.mark.parametrize("noise", [30, 300])
@pytest.mark.parametrize("seed", range(3))
def test_most_rows_may_be_noise(noise, seed):
    truth = scale(load_wine().data)
    X, weights = with_noisy_rows(truth, 0.7, noise, seed)
    fills = (
        RiemannianWLRA(3, random_state=0).fit(X, weights=weights).reconstruct(X, weights=weights)
    )
    gaps = np.isnan(X)
    assert np.mean((fills - truth)[gaps] ** 2) < 1.05 * np.mean(truth[gaps] ** 2)


@pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
def test_the_variances_of_a_complete_table_leave_out_such_noise(penalty):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 30))
    X, weights = with_noisy_rows(truth + 0.3 * rng.normal(size=truth.shape), 0.3, 30, 0, gaps=0)
    model = RiemannianWLRA(3, penalty=penalty, random_state=0).fit(X, weights=weights)
    assert 0.6 < model.explained_variance_.sum() / truth.var(axis=0).sum() < 1.1


@pytest.mark.parametrize("seed", range(4))
def test_bright_rows_with_error_bars_to_match_are_no_noise(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, 1.5, (200, 1))
    truth = sizes * rng.normal(size=(200, 3)) @ rng.normal(size=(3, 15))
    X = np.where(gaps := rng.random(truth.shape) < 0.2, np.nan, rng.normal(truth, 0.05 * sizes))
    model = RiemannianWLRA(3, random_state=0).fit(X, weights=sizes**-2)
    errors = model.reconstruct(X, weights=sizes**-2) - truth
    assert np.linalg.norm(errors[gaps]) < 0.1 * np.linalg.norm(truth[gaps])
