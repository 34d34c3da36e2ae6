"""What `BayesianWLRA` finds in planted data, and the conventions of its results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from skwlra import BayesianWLRA, MissingWeightsWarning
from skwlra._backend.gaussians import unpack
from skwlra.datasets import make_weighted_low_rank
from tests.helpers import (
    assert_close,
    bayesian,
    each_center,
    each_shape,
    fitted_matrix,
    planted,
)

NINETY_PERCENT = 1.6449


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("bound", ["auto", 16])
@pytest.mark.parametrize(("shape", "rank"), [((200, 20), 1), ((300, 40), 5), ((40, 300), 7)])
def test_a_planted_rank_is_recovered(shape, rank, bound):
    data = make_weighted_low_rank(*shape, rank, random_state=0)
    model = bayesian(bound).fit(data.X, weights=data.weights)
    assert model.n_active_components_ == np.count_nonzero(model.singular_values_) == rank
    assert len(model.components_) == (rank if bound == "auto" else bound)
    assert not model.embedding_[:, rank:].any()


def test_a_rank_beyond_the_starting_one_is_reached():
    assert bayesian().fit(planted((400, 90), 40, noise=1)[0]).n_active_components_ == 40


@pytest.mark.parametrize("shape", [(600, 100), (60, 1000)])
def test_a_low_rank_is_found_without_a_sweep_of_many_components(shape):
    X = planted(shape, 3, noise=0.5)[0]
    model, bounded = bayesian().fit(X), bayesian(3).fit(X)
    assert model.history_["n_active_components"].max() <= 8
    assert model.n_active_components_ == 3
    assert rms(fitted_matrix(model) - fitted_matrix(bounded)) < 0.01


def test_noise_alone_has_no_component():
    X = np.random.default_rng(0).normal(5, 1, (200, 20))
    model = bayesian().fit(X)
    assert (model.n_active_components_, model.transform(X).shape) == (0, (200, 1))
    assert_allclose(fitted_matrix(model), 5, atol=0.25)


def test_doubling_the_bound_costs_no_accuracy():
    data = make_weighted_low_rank(200, 40, 4, missing=0.6, random_state=1)
    fits = (bayesian(k).fit(data.X, weights=data.weights) for k in (4, 8, 16, 32))
    errors = [rms(fitted_matrix(model) - data.truth) for model in fits]
    assert max(errors) < 1.01 * errors[0]


@pytest.mark.parametrize("noise", ["common", "columns"])
def test_intervals_hold_nine_in_ten(noise):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(800, 3)) @ rng.normal(size=(3, 30))
    sigma = rng.lognormal(-0.7, 0.5, truth.shape)
    full, hidden, W = rng.normal(truth, sigma), rng.random(truth.shape) < 0.5, 50 / sigma**2
    X = np.where(hidden, np.nan, full)
    model = bayesian(noise=noise).fit(X[:400], weights=W[:400])
    assert_allclose(np.median(model.noise_variance_), 50, rtol=0.06)
    for target, weights in (full, W), (truth, np.full(X.shape, np.inf)):
        old = model.predict_entries(*np.indices((400, 30)), return_std=True, weights=weights[:400])
        new = model.reconstruct(
            X[400:], weights=W[400:], return_std=True, new_weights=weights[400:]
        )
        for rows, (values, std) in (np.s_[:400], old), (np.s_[400:], new):
            inside = np.abs(values - target[rows]) < NINETY_PERCENT * std
            assert 0.87 < inside[hidden[rows]].mean() < 0.93


def test_an_error_bar_adds_the_noise_of_the_given_weight():
    X, W = planted()
    model, cells = bayesian().fit(X, weights=W), np.indices(X.shape)
    signal, given, usual = (
        model.predict_entries(*cells, return_std=True, weights=weights)[1] ** 2
        for weights in (np.inf, W, None)
    )
    assert_allclose(given, signal + model.noise_variance_ / W)
    assert_allclose(usual, signal + model.noise_variance_ / np.nanmean(W + 0 * X, axis=0))


def test_each_columns_noise_is_found():
    rng, sigma = np.random.default_rng(0), np.geomspace(0.1, 2, 15)
    X = rng.normal(rng.normal(size=(1000, 2)) @ rng.normal(size=(2, 15)), sigma)
    model = bayesian().fit(X)
    assert model.noise_ == "columns"
    assert_allclose(np.sqrt(model.noise_variance_), sigma, rtol=0.15)


def test_auto_noise_is_common_for_short_columns_unless_they_clearly_differ():
    X, W = planted((8, 200))
    model = bayesian().fit(X, weights=W)
    assert model.noise_ == "common"
    assert_allclose(model.noise_variance_, model.noise_variance_[0])
    assert bayesian().fit(X, weights=W * np.geomspace(1, 1e4, 200)).noise_ == "columns"


@pytest.mark.parametrize("power", [0, 2], ids=["relative weights", "inverse variances"])
def test_columns_may_be_in_any_units(power):
    # The fits are not the same: in one unit, columns also learn their size from each other.
    data, units = make_weighted_low_rank(500, 20, 3, random_state=0), np.geomspace(1e-6, 1e6, 20)
    plain = bayesian().fit(data.X, weights=data.weights)
    mixed = bayesian().fit(data.X * units, weights=data.weights / units**power)
    assert mixed.n_active_components_ == 3
    error = rms(fitted_matrix(mixed) / units - data.truth)
    assert error < 1.05 * rms(fitted_matrix(plain) - data.truth)


def test_columns_without_noise_do_not_mislead_the_default():
    full = load_digits().data[:600]
    hidden = np.random.default_rng(0).random(full.shape) < 0.1
    X = np.where(hidden, np.nan, full)
    errors = fitted_matrix(bayesian().fit(X)) - full
    assert rms(errors[hidden]) < 0.65 * rms((np.nanmean(X, axis=0) - full)[hidden])


def test_a_few_exact_entries_do_not_stall_the_fit():
    data = make_weighted_low_rank(200, 20, 3, random_state=0)
    expected = rms(fitted_matrix(bayesian().fit(data.X, weights=data.weights)) - data.truth)
    X, W, cells = data.X.copy(), data.weights.copy(), (np.arange(10), np.arange(10))
    X[cells], W[cells] = data.truth[cells], 1e15
    assert rms(fitted_matrix(bayesian().fit(X, weights=W)) - data.truth) < 1.03 * expected


def test_nearly_exact_complete_data_gives_pca():
    X = np.random.default_rng(1).normal(planted((300, 20), 3, missing=0, noise=0)[0], 1e-3)
    model, pca = bayesian(noise="common").fit(X), PCA(3).fit(X)
    assert_close(model.components_, pca.components_, 1e-4)
    assert_close(model.mean_, pca.mean_, 1e-4)
    assert_allclose(model.explained_variance_, pca.explained_variance_, rtol=1e-4)
    assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_, rtol=1e-4)


def test_the_ratios_fall_and_add_up_to_the_explained_share():
    X, W = planted((200, 12), 3, missing=0)
    # The largest component is in a column that the weights make light of.
    X[:, 0], W[:, 0] = 1e3 * X[:, 0], W[:, 0] / 1e8
    model = bayesian(5).fit(X, weights=W)
    ratios, variances = model.explained_variance_ratio_, model.explained_variance_
    means = np.average(X, axis=0, weights=W)
    left, total = (np.sum(W * (X - fit) ** 2) for fit in (fitted_matrix(model), means))
    assert (np.diff(ratios) <= 0).all()
    assert_allclose(ratios, (1 - left / total) * variances / variances.sum())


def test_the_covariance_of_complete_data_is_pcas():
    rng = np.random.default_rng(0)
    X = rng.normal(planted((3000, 10), 3, missing=0, noise=0)[0], 2)
    covariance = bayesian(noise="common").fit(X).get_covariance()
    assert_close(covariance, PCA(3).fit(X).get_covariance(), 2e-3)


@each_center
def test_the_covariance_is_that_of_the_models_own_rows(center):
    X, W = planted(noise=1)
    X[:, 3] = np.nan
    model = bayesian(center=center).fit(X * np.linspace(1, 3, 12), weights=W)
    posterior, rank = model._row_model, model.n_active_components_
    V, spreads = posterior.column_means, unpack(posterior.column_covariances, rank + bool(center))
    u, b = np.diag(posterior.row_variances[:rank]), posterior.row_variances[rank:].sum()
    literal = V[:, :rank] @ u @ V[:, :rank].T + b
    for j, spread in enumerate(spreads):
        literal[j, j] += np.trace(spread[:rank, :rank] @ u) + spread[rank:, rank:].sum()
    literal *= np.outer(posterior.scale, posterior.scale)
    literal += np.diag(model.noise_variance_ / posterior.usual_weights)
    assert_allclose(model.get_covariance(), literal)
    _, std = model.reconstruct(np.full((1, 12), np.nan), weights=W[:1], return_std=True)
    assert_allclose(np.diagonal(model.get_covariance()), std[0] ** 2)


@each_shape
@each_center
def test_all_methods_describe_one_matrix(shape, center):
    X, W = planted(shape)
    model = bayesian(5, center=center)
    scores, matrix = model.fit_transform(X, weights=W), fitted_matrix(model)
    assert scores.shape[1] == 5 + (center == "both")
    assert model.mean_.any() == (center is not None)
    assert_array_equal(model.transform(X, weights=W), scores)
    assert_close(model.inverse_transform(scores), matrix, 1e-10)
    assert_close(model.components_ @ model.components_.T, np.eye(5), 1e-12)
    assert_close(model.embedding_.T @ model.embedding_, np.diag(model.singular_values_**2), 1e-10)
    by_cell = model.predict_entries(*np.indices(shape), return_std=True)
    assert_close(by_cell[0], matrix, 1e-10)
    assert_allclose(model.reconstruct(X, weights=W, return_std=True), by_cell, atol=1e-9)


@each_center
@pytest.mark.parametrize("heaviest", [1, 1e14])
def test_the_score_leaves_each_entry_out(center, heaviest):
    X, W = planted()
    model = bayesian(center=center).fit(X[5:], weights=W[5:])
    X, W = X[:5], W[:5] * np.where(np.eye(5, 12), heaviest, 1)
    X[3, 1:], X[4] = np.nan, np.nan
    rows, columns = np.nonzero(~np.isnan(X))
    without = np.where(np.arange(12) == columns[:, None], np.nan, X[rows])
    predicted = model.reconstruct(without, weights=W[rows])[np.arange(len(rows)), columns]
    expected = np.average((predicted - X[rows, columns]) ** 2, weights=W[rows, columns])
    assert model.score(X, weights=W) == pytest.approx(-expected)


@pytest.mark.parametrize("heaviest", [1, 1e6])
def test_a_residual_has_the_error_bar_of_its_row_without_it(heaviest):
    X, W = planted((30, 12))
    model = bayesian(noise="columns")
    model._calibrates = False  # a residual omits its row's own level, so that a noisy row shows
    model.fit(X[5:], weights=W[5:])
    # For that reason it also lightens no entry.
    model._state["posterior"] |= {"conflict_bounds": None, "heaviest": None}
    X, W = X[:5] * np.where(np.eye(5, 12), 3, 1), W[:5] * np.where(np.eye(5, 12), heaviest, 1)
    X[3:, 5:] = np.nan
    rows, columns = np.nonzero(~np.isnan(X))
    without = np.where(np.arange(12) == columns[:, None], np.nan, X[rows])
    given = {"weights": W[rows], "new_weights": np.minimum(W, model._row_model.weight_caps)[rows]}
    found = np.array(model.reconstruct(without, return_std=True, **given))
    means, stds = found[:, np.arange(len(rows)), columns]
    expected = (X[rows, columns] - means) / stds
    assert_allclose(model.residuals(X, weights=W)[rows, columns], expected, rtol=1e-5)


def test_a_search_routes_weights_and_finds_the_row_offsets():
    X, W = planted((90, 12), 1)
    X += np.random.default_rng(1).normal(0, 3, (90, 1))
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(bayesian(1), {"center": ["columns", "both"]}, cv=3).fit(X, weights=W)
    assert search.best_params_ == {"center": "both"}


def test_forgotten_weights_are_the_columns_means():
    X, W = planted()
    model = bayesian().fit(X, weights=W)
    with pytest.warns(MissingWeightsWarning):
        scores = model.transform(X)
    assert_close(scores, model.transform(X, weights=np.nanmean(W + 0 * X, axis=0)[None]), 1e-10)


def test_threads_do_not_change_the_result():
    X, W = planted((3000, 60))
    one, two = (bayesian(3, n_jobs=n_jobs).fit(X, weights=W) for n_jobs in (1, 2))
    assert_array_equal(one.embedding_, two.embedding_)


def test_running_out_of_sweeps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2.*Raise max_iter"):
        model = BayesianWLRA(max_iter=2).fit(planted()[0])
    assert (model.n_iter_, model.converged_) == (2, False)


@pytest.mark.parametrize("seed", range(3))
def test_large_row_offsets_make_no_component(seed):
    rng = np.random.default_rng(seed)
    offsets, signal = rng.normal(0, 300, 300), rng.normal(size=(300, 2)) @ rng.normal(size=(2, 14))
    X = rng.normal(signal + offsets[:, None], 0.3)
    model = bayesian(center="both").fit(X)
    expected = np.linalg.svd(signal - signal.mean(axis=1, keepdims=True))[1][:2]
    assert_allclose(model.singular_values_[:2], expected, rtol=0.05)
    assert np.std(model.row_offsets_ - X.mean(axis=1)) < 0.1
    assert_allclose(model.inverse_transform(model.transform(X)), model.reconstruct(X), atol=1e-8)


def test_columns_that_all_load_alike_stay_similar_beside_row_offsets():
    rng = np.random.default_rng(0)
    X = rng.normal(np.outer(rng.normal(size=200), np.linspace(1, 3, 9)), 0.1)
    X[:, 4] = np.nan
    found, cosines = bayesian(center="both").fit(X).similar_columns([0], 7)
    assert 4 not in found
    assert_allclose(cosines, 1, atol=0.02)
