"""The noise and the covariance, where rows are short or a penalty shrinks them."""

import numpy as np
import pytest

from skwlra import RiemannianWLRA


def table(seed, shape=(1500, 12)):
    """Of rank two and unit noise, with rows of any length."""
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.normal(0, 3, (shape[0], 2)) @ rng.normal(size=(2, shape[1])))
    return X, np.where(rng.random(shape) < rng.uniform(0, 0.9, (shape[0], 1)), np.nan, X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("rank", [2, 6, 7, 9])
@pytest.mark.parametrize("stream", [False, True])
def test_the_residuals_keep_their_scale_beyond_the_rows_mean_length(rank, stream):
    X = table(0)[1]
    model = RiemannianWLRA(rank, lam=0.01, random_state=0).fit(X[: 500 if stream else 1000])
    model = model.partial_fit(X[500:1000]) if stream else model
    assert np.nanstd(model.residuals(X[:1000])) == pytest.approx(1, abs=0.25)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("lam", [0.01, 0.3])
def test_the_degrees_of_freedom_are_those_of_the_rows_hat_matrices(lam):
    X = table(1, (400, 40))[1]
    model, seen = RiemannianWLRA(15, lam=lam, random_state=0).fit(X), ~np.isnan(X)
    V = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 15))).Q  # as the formula assumes
    degrees = sum(np.sum((1 + np.linalg.eigvalsh(V[own] @ V[own].T) / lam) ** -2) for own in seen)
    assert model.noise_variance_ == pytest.approx(model.chi2_ / degrees, rel=0.03)


@pytest.mark.parametrize("lam", [1e-4, 1e-3, 1e-2])
def test_at_full_rank_a_small_lam_does_not_pass_for_little_noise(lam):
    model = RiemannianWLRA(12, lam=lam, random_state=0).fit(X := table(3)[0])
    assert model.transform(X, return_std=True)[1].min() > 0.9


@pytest.mark.parametrize("shape", [(100, 5), (6, 40)])
def test_a_fit_that_is_exact_by_its_rank_does_not_call_ordinary_rows_wild(shape):
    X = table(2, (2 * shape[0], shape[1]))[0]
    assert np.abs(RiemannianWLRA(5).fit(X[::2]).residuals(X[1::2])).max() < 4


@pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
@pytest.mark.parametrize("n_empty", [0, 1000])
def test_the_covariance_is_not_shrunk_with_the_scores(penalty, n_empty):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(1000, 3)) @ rng.normal(0, 0.5, (3, 20)))
    given = np.vstack([np.where(rng.random(X.shape) < 0.3, np.nan, X), np.nan * X[:n_empty]])
    found = RiemannianWLRA(3, penalty=penalty, random_state=0).fit(given).get_covariance()
    pairs, covariance = np.triu_indices(20, 1), np.cov(X.T)
    assert np.polyfit(covariance[pairs], found[pairs], 1)[0] == pytest.approx(1, abs=0.1)
    assert np.trace(found) == pytest.approx(np.trace(covariance), rel=0.1)


@pytest.mark.parametrize("lam", [1.0, 10.0, 1e6])
def test_what_a_strong_penalty_leaves_in_the_noise_is_not_restored_too(lam):
    X = table(4)[0]
    found = RiemannianWLRA(2, lam=lam, random_state=0).fit(X).get_covariance()
    assert np.trace(found) == pytest.approx(np.trace(np.cov(X.T)), rel=0.05)
