"""`explained_variance_ratio_` against its definition, where the fitted offsets are no means."""

import numpy as np
import pytest
from scipy.special import kl_div

from skwlra import BayesianWLRA, RiemannianWLRA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_model = pytest.mark.parametrize("kind", [RiemannianWLRA, BayesianWLRA])


def skewed(seed):
    rng = np.random.default_rng(seed)
    return rng, rng.lognormal(0, 1, (200, 3)) @ rng.gamma(0.5, 2, (3, 10))


@each_model
@pytest.mark.parametrize("rank", [1, 2])
def test_with_error_bars_that_follow_the_values_they_are_shares_of_what_the_means_leave(kind, rank):
    rng, truth = skewed(0)
    X, weights = rng.normal(truth, 0.1 * truth), (0.1 * truth) ** -2
    model = kind(rank, random_state=0).fit(X, weights=weights)
    plain = np.sum(weights * (X - np.average(X, axis=0, weights=weights)) ** 2)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1 - model.chi2_ / plain)
    assert np.all(model.explained_variance_ratio_ >= 0)


@each_model
def test_for_counts_they_are_shares_of_the_deviance_of_the_means(kind):
    rng, rates = skewed(1)
    X = rng.poisson(rates).astype(float)
    model = kind(2, loss="poisson", random_state=0).fit(X)
    plain = 2 * kl_div(X, X.mean(axis=0)).sum()
    assert model.explained_variance_ratio_.sum() == pytest.approx(1 - model.chi2_ / plain, 1e-3)


@pytest.mark.parametrize("size", [1, 20])
def test_a_stream_keeps_the_loss_of_all_its_rows_about_their_means(size):
    rng, truth = skewed(2)
    X, weights = rng.normal(truth, 0.1 * truth), (0.1 * truth) ** -2
    model, chi2 = RiemannianWLRA(2, random_state=0).fit(X[:100], weights=weights[:100]), 0.0
    for rows in np.arange(100, 200).reshape(-1, size):
        chi2 += model.chi2_
        model.partial_fit(X[rows], weights=weights[rows])
    plain = np.sum(weights * (X - np.average(X, axis=0, weights=weights)) ** 2)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1 - (chi2 + model.chi2_) / plain)


@pytest.mark.parametrize("loss", ["huber", "student"])
def test_outliers_do_not_cancel_the_shares(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(300, 1)), 1.0, (300, 15))  # half of its variance is signal
    X += rng.choice([-1000, 0, 1000], X.shape, p=[0.025, 0.95, 0.025])
    [share] = RiemannianWLRA(1, loss=loss, random_state=0).fit(X).explained_variance_ratio_
    assert 0.25 < share < 0.6
