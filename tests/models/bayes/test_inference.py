"""The variational updates and their bound, against literal NumPy, Monte Carlo and Gibbs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skwlra import BayesianWLRA
from skwlra._backend.gaussians import Gaussians, pack, unpack
from skwlra._backend.uncertain_design import UncertainDesign
from skwlra._backend.uncertain_regression import UncertainRegression, solve_from_sums
from skwlra._data.input import read_entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import make_scaling
from skwlra._models.bayes.components import first_state, keep_components
from skwlra._models.bayes.data import prepare
from skwlra._models.bayes.sweep import COMPONENT_COST, row_problem, sweep
from skwlra._utils.threads import Threads
from tests.helpers import CENTERS, assert_close, each_center, each_route, planted

each_noise = pytest.mark.parametrize("noise", ["common", "columns"])


def blocks_of(X, W):
    return source_of(read_entries(X, W))


def started(X, W, center, noise, rank=2):
    data = prepare(blocks_of(X, W), center, noise)
    return data, sweep(data, first_state(data, rank, np.random.default_rng(0)))


@each_route
@pytest.mark.parametrize("observed", [0.08, 0.7], ids=["by entry", "by product"])
@pytest.mark.parametrize("rank", [1, 4, 11])
@pytest.mark.parametrize("own_offset", [False, True])
@pytest.mark.parametrize("other_offset", [False, True])
def test_the_kernels_match_a_twin(observed, rank, own_offset, other_offset):
    rng, (m, n), size = np.random.default_rng(0), (19, 60), rank + own_offset
    X, W = planted((m, n), missing=1 - observed)
    X[0] = np.nan
    means = rng.normal(size=(n, rank + other_offset))
    roots = rng.normal(size=(*means.shape, means.shape[1])) / 4
    covariances = roots @ roots.mT
    prior, prior_means = np.eye(size) + 0.1, rng.normal(size=(m, size))
    precisions, blocks = rng.uniform(0.5, 2, m), blocks_of(X, W)
    scaling, other = make_scaling(0.0, 1.0, np.ones(n)), Gaussians(means, pack(covariances))
    sums = UncertainDesign(other, rank, own_offset).sums(blocks, scaling)
    solved, squared_errors = solve_from_sums(sums, precisions, prior, prior_means, Threads())
    # Rows take a shorter way, which needs one prior mean and no precisions.
    direct = UncertainRegression(scaling, other, rank, prior, prior_means[0]).solve(blocks).lines
    alike = solve_from_sums(sums, np.ones(m), prior, prior_means[[0] * m], Threads())[0].lines
    assert_close(direct.means, alike.means, 1e-12)
    assert_close(direct.covariances, alike.covariances, 1e-12)

    # A residual is −(u, b, 1)·g, for g = (v, 1, μ − x).
    lift = np.eye(size + 1)[:, [*range(rank), *[size] * other_offset]]
    for i in range(m):
        total = np.zeros((size + 1, size + 1))
        for j in np.flatnonzero(~np.isnan(X[i])):
            g = lift @ means[j] + np.r_[np.zeros(rank), [1.0] * own_offset, -X[i, j]]
            total += W[i, j] * (np.outer(g, g) + lift @ covariances[j] @ lift.T)
        covariance = np.linalg.inv(prior + precisions[i] * total[:size, :size])
        mean = covariance @ (prior @ prior_means[i] - precisions[i] * total[:size, size])
        moment = np.outer([*mean, 1], [*mean, 1]) + np.pad(covariance, (0, 1))
        assert_close(solved.lines.means[i], mean, 1e-9)
        assert_close(unpack(solved.lines.covariances[i], size), covariance, 1e-9)
        assert solved.log_determinants[i] == pytest.approx(np.linalg.slogdet(covariance)[1])
        assert squared_errors[i] == pytest.approx(np.vdot(moment, total))


def draw_lines(lines, prior, shifts, count, rng):
    """Draws of shape (count, lines, size), and log prior − log posterior for each draw."""
    draws, log_ratio = [], 0.0
    for mean, packed, shift in zip(lines.means, lines.covariances, shifts, strict=True):
        posterior = stats.multivariate_normal(mean, unpack(packed, lines.size))
        draws.append(posterior.rvs(count, rng))
        log_ratio += stats.multivariate_normal.logpdf(
            draws[-1] + shift, prior.mean, prior.covariance
        ) - posterior.logpdf(draws[-1])
    return np.stack(draws, axis=1), log_ratio


@each_center
@each_noise
def test_the_bound_is_its_monte_carlo_estimate_in_the_users_units(center, noise):
    X, W = planted((14, 7), noise=0.5)
    X, W, rng, count = 30 * X, W / 7, np.random.default_rng(0), 20_000
    data, before = started(X, W, center, noise)
    state, measured = sweep(data, before), data.standardization
    rows = row_problem(data, before).solve(data.rows).lines
    shifts = np.zeros_like(state.columns.means)
    shifts[:, 2:] = data.shifts[:, None]
    U, row_terms = draw_lines(rows, state.row_prior, 0 * rows.means, count, rng)
    V, column_terms = draw_lines(state.columns, state.column_prior, shifts, count, rng)
    terms, precisions = row_terms + column_terms, state.noise.precisions
    if noise == "columns":
        log_shape, level, slope = state.noise.parameters
        prior = stats.gamma(
            np.exp(log_shape), scale=np.exp(-log_shape - level - slope * data.trend)
        )
        shapes = np.exp(log_shape) + np.sum(~np.isnan(X), axis=0) / 2
        posterior = stats.gamma(shapes, scale=precisions / shapes)
        precisions = posterior.rvs((count, 1, 7), rng)
        terms += np.sum(prior.logpdf(precisions) - posterior.logpdf(precisions), axis=(1, 2))
    signal = U[..., :2] @ V[..., :2].mT + U[..., 2:].sum(2)[..., None] + V[..., 2:].sum(2)[:, None]
    scale = measured.scale * measured.unit
    std = scale / np.sqrt(W * measured.weight_factors * precisions)
    terms += np.nansum(stats.norm.logpdf(X, measured.center + scale * signal, std), axis=(1, 2))
    assert stats.sem(terms) < 0.1
    assert state.elbo + 2 * COMPONENT_COST == pytest.approx(terms.mean(), abs=4 * stats.sem(terms))


@given(
    st.tuples(st.integers(4, 30), st.integers(4, 30)),
    st.sampled_from(CENTERS),
    st.sampled_from(["common", "columns"]),
    st.integers(0, 100),
)
def test_a_sweep_never_lowers_the_bound(shape, center, noise, seed):
    # A fit undoes a sweep that does, so its history alone could not show this.
    data, state = started(*planted(shape, noise=0.5, seed=seed), center, noise, rank=3)
    bounds = [state.elbo]
    for _ in range(8):
        state = sweep(data, state)
        bounds.append(state.elbo)
    assert np.diff(bounds).min() > -1e-7
    assert bounds[-1] > bounds[0]


@each_center
@each_noise
def test_the_history_rises_to_the_reported_bound(center, noise):
    X, W = planted((60, 15), noise=0.5)
    model = BayesianWLRA(8, center=center, noise=noise, random_state=0).fit(X, weights=W)
    history = model.history_
    assert {len(column) for column in history.values()} == {model.n_iter_}
    assert np.diff(history["elbo"]).min() >= 0
    assert history["elbo"][0] < history["elbo"][-1] == model.elbo_
    assert history["n_active_components"][[0, -1]].tolist() == [8, model.n_active_components_]


@each_center
def test_whitening_the_components_keeps_the_bound(center):
    data, state = started(*planted(noise=0.5), center, "common")
    whitened = keep_components(data, state, state.rank)
    assert_allclose(whitened.row_prior.covariance[:2, :2], np.eye(2))
    assert sweep(data, whitened).elbo == pytest.approx(sweep(data, state).elbo, abs=1e-7)


def gibbs(X, W, rank, count, rng):
    """Draws of the signal. The columns' prior and the noise are sampled too, from weak priors."""
    W, X, (m, n) = np.where(np.isnan(X), 0, W), np.nan_to_num(X), X.shape

    def regress(weights, targets, design, precision, mean):
        posterior = precision + np.einsum("ij,ja,jb->iab", weights, design, design)
        pulls = (weights * targets) @ design + precision @ mean
        noise = np.linalg.cholesky(posterior) @ rng.normal(size=(*pulls.shape, 1))
        return np.linalg.solve(posterior, pulls[..., None] + noise)[..., 0]

    V, precision = np.column_stack([np.linalg.svd(X).Vh[:rank].T, np.zeros(n)]), 1.0
    for _ in range(count):
        U = regress(precision * W, X - V[:, -1], V[:, :-1], np.eye(rank), np.zeros(rank))
        U = np.column_stack([U, np.ones(m)])
        scatter = (n - 1) * np.cov(V.T) + 0.1 * np.eye(rank + 1)
        spread = stats.wishart.rvs(n + rank, np.linalg.inv(scatter), random_state=rng)
        mean = rng.multivariate_normal(V.mean(axis=0), np.linalg.inv(n * spread))
        V = regress(precision * W.T, X.T, U, spread, mean)
        precision = rng.gamma(np.count_nonzero(W) / 2, 2 / np.sum(W * (X - U @ V.T) ** 2))
        yield U @ V.T


@pytest.mark.thorough
def test_the_posterior_is_near_a_sampled_one():
    X, W = planted((30, 12), noise=0.7, missing=0.3)
    draws = np.array(list(gibbs(X, W, 2, 2000, np.random.default_rng(0)))[300:])
    model = BayesianWLRA(2, noise="common", random_state=0).fit(X, weights=W)
    values, std = model.predict_entries(*np.indices(X.shape), return_std=True, weights=np.inf)
    assert np.abs((values - draws.mean(axis=0)) / draws.std(axis=0)).max() < 0.4
    ratios = std / draws.std(axis=0)
    assert 0.95 < np.median(ratios) < 1.05
    assert 0.75 < ratios.min() < ratios.max() < 1.25
