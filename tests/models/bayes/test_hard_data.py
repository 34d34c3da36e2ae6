"""Steep weights, odd columns and extreme shapes, judged on the truth or by a literal answer."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array

from skwlra import BayesianWLRA
from skwlra._data.opening import open_source
from skwlra._models.bayes.ascent import at_rank
from skwlra._models.bayes.components import n_lasting, reliabilities
from skwlra._models.bayes.data import prepare
from skwlra._optim.monitor import Monitor
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, bayesian, each_center, fitted_matrix, planted


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def factors(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(shape[0], rank)), rng.normal(size=(shape[1], rank)), rng


def regressed(X, W, design):
    """Each row's weighted fit to a design that is known, with coefficients of unit variance."""
    W = np.where(np.isnan(X), 0, W)
    grams = np.einsum("ij,ja,jb->iab", W, design, design) + np.eye(design.shape[1])
    return np.linalg.solve(grams, ((W * np.nan_to_num(X)) @ design)[..., None])[..., 0] @ design.T


@pytest.mark.parametrize(
    ("shape", "rank", "share", "band", "seed"),
    [((300, 30), 3, 0.1, 1, 0), ((150, 12), 2, 0.1, 0.25, 3), ((30, 200), 4, 0.3, 0.25, 10)],
    ids=["complete", "banded", "wide and banded"],
)
def test_error_bars_in_proportion_to_the_values(shape, rank, share, band, seed):
    U, V, rng = factors(shape, rank, seed)
    truth, (rows, columns) = U @ V.T, np.indices(shape)
    sigma = share * np.abs(truth) + 1e-6
    X, units = rng.normal(truth, sigma), rng.lognormal(0, 3, shape[1])
    X[np.abs(rows / shape[0] - columns / shape[1]) > band] = np.nan
    model = bayesian().fit(X * units, weights=(sigma * units) ** -2)
    told = max(
        rms(regressed(X, sigma**-2, V) - truth), rms(regressed(X.T, sigma.T**-2, U) - truth.T)
    )
    assert model.n_active_components_ == rank
    assert rms(model.predict_entries(rows, columns) / units - truth) < 2 * told


def test_trusted_cells_in_columns_of_any_unit():
    U, V, rng = factors((60, 20), 2, seed=1)
    X, W = rng.normal(U @ V.T, 0.3), np.ones((60, 20))
    units = np.geomspace(1e-4, 1e4, 20)
    plain = fitted_matrix(bayesian().fit(X))
    W[np.arange(5), np.arange(15, 20)] = 1e8
    trusting = fitted_matrix(bayesian().fit(X * units, weights=W / units**2)) / units
    assert rms(trusting - U @ V.T) < 1.25 * rms(plain - U @ V.T)


def test_junk_of_tiny_weight_is_as_good_as_missing():
    U, V, rng = factors((60, 20), 2)
    sigma = np.where(rng.random((60, 20)) < 0.55, 1e4, 0.3)
    X = rng.normal(U @ V.T, sigma)
    weighted, without = (
        bayesian().fit(X, weights=sigma**-2),
        bayesian().fit(np.where(sigma > 1, np.nan, X)),
    )
    assert rms(fitted_matrix(weighted) - U @ V.T) < 1.1 * rms(fitted_matrix(without) - U @ V.T)


def test_short_columns_may_be_in_other_units():
    U, V, rng = factors((9, 100), 2)
    X, units = rng.normal(U @ V.T, 0.1), np.where(np.arange(100) < 3, 1e4, 1)
    model = bayesian().fit(X * units)
    assert model.noise_ == "columns"
    assert rms(fitted_matrix(model) / units - U @ V.T) < rms(X - U @ V.T)


def test_many_rows_do_not_turn_noise_into_components():
    U, V, rng = factors((50_000, 12), 5, seed=2)
    X = rng.normal(U @ V.T, 0.5)
    X[rng.random(X.shape) < 0.3] = np.nan
    model = bayesian().fit(X)
    assert model.n_active_components_ == 5
    assert_allclose(model.noise_variance_, 0.25, rtol=0.2)


def test_a_weak_component_survives_many_rows():
    U, V, rng = factors((20_000, 16), 3)
    assert bayesian().fit(rng.normal(U * [1, 1, 0.08] @ V.T, 0.5)).n_active_components_ == 3


@pytest.mark.usefixtures("on_kernels")
def test_empty_rows_and_columns_take_no_part():
    X, _ = planted()
    rows, columns = np.nonzero(~np.isnan(X))
    spread_out = coo_array((X[rows, columns], (500 * rows, 900 * columns)), (20_000, 20_000))
    small = bayesian().fit(X)
    tracemalloc.start()
    try:
        huge = bayesian().fit(spread_out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6
    assert huge.elbo_ == small.elbo_
    assert_close(
        huge.predict_entries(500 * rows, 900 * columns), fitted_matrix(small)[rows, columns], 1e-9
    )


def test_scattered_entries_start_few_components():
    model = bayesian(tol=1e-2).fit(coo_array(np.diag(np.random.default_rng(0).normal(size=200))))
    assert model.history_["n_active_components"][0] <= 2


@each_center
def test_a_column_without_entries_has_no_loading_and_no_say(center):
    X, _ = planted()
    X += np.linspace(-5, 5, 40)[:, None]  # so that the other columns load alike
    train = np.where(np.arange(12) == 0, np.nan, X)
    model = bayesian(6, center=center).fit(train)
    assert not model.components_[:, 0].any()
    assert_array_equal(model.transform(X), model.transform(train))


def test_the_score_predicts_from_the_entries_that_count():
    X, _ = planted()
    model = bayesian().fit(X[1:] * np.where(np.arange(12) == 0, 1e-3, 1))
    row = planted(missing=0)[0][:1]
    row[0, 0] = 5.0
    predicted = np.diagonal(model.reconstruct(np.where(np.eye(12), np.nan, row)))
    assert model.score(row) == pytest.approx(-np.mean((predicted - row) ** 2))
    assert rms((predicted - row)[0, 1:]) < 0.3


def test_a_far_stronger_factor_is_followed_though_few_columns_have_it_but_two_sentinels_are_not():
    rng = np.random.default_rng(0)
    V = rng.uniform(1, 3, (2, 12)) * [np.arange(12) < 9, np.arange(12) > 7]
    model = bayesian().fit(rng.normal(rng.normal(size=(300, 2)) @ V, 0.05))
    whole = np.array([[1, 100], [1, 1]]) @ V
    rows = np.where(np.arange(12) == 10, np.nan, whole)
    rows[1, :2] = -999
    assert_allclose(model.reconstruct(rows)[:, 10], whole[:, 10], rtol=0.05)


def test_a_row_that_is_far_out_as_a_whole_is_extrapolated():
    U, V, rng = factors((200, 8), 1)
    model, far = bayesian().fit(rng.normal(U @ V.T, 0.01)), 1e3 * V.T
    for known in np.arange(8) < 5, np.arange(8) == np.abs(V).argmax():
        assert_close(model.reconstruct(np.where(known, far, np.nan)), far, 0.01)


def test_top_ratings_do_not_let_a_column_lose_its_noise():
    rng = np.random.default_rng(0)
    X = np.clip(
        np.round(rng.normal(4.4 + np.outer(rng.normal(size=60), np.linspace(0, 1, 12)), 0.5)), 1, 5
    )
    X[:, :4] = np.where(rng.random((60, 4)) < 0.85, 5, rng.integers(3, 5, (60, 4)))
    X[0, 8] = 1000
    model = BayesianWLRA(loss="student", random_state=0)
    with pytest.warns(UserWarning, match="Most entries of X equal"):
        model.fit(X)
    assert model.noise_variance_.min() > 0.01
    assert np.abs(model.residuals(X)).argmax() == 8


def in_mixed_units(shape):
    """With ten entries in the smallest column, and one in the next."""
    left, right, rng = factors(shape, 1)
    X = rng.normal(left @ right.T, 0.3) * np.geomspace(1e-3, 1e3, shape[1])
    X[10:, 0] = X[1:, 1] = np.nan
    return X


@pytest.mark.parametrize("form", [np.asarray, lambda X: lazy(X, 12)], ids=["array", "dask"])
@pytest.mark.parametrize("column", [0, 3])
def test_a_wild_value_under_students_noise_is_as_good_as_missing(column, form):
    wild, without = in_mixed_units((24, 6)), in_mixed_units((24, 6))
    wild[4, column] += 50 * np.nanstd(wild[:, column])
    without[4, column] = np.nan
    model, ideal = (bayesian(loss="student").fit(form(X)) for X in (wild, without))
    assert_allclose(np.asarray(fitted_matrix(model)), np.asarray(fitted_matrix(ideal)), rtol=1e-6)
    assert np.nanargmax(np.abs(model.residuals(wild))) == 4 * 6 + column


def test_a_far_group_that_its_rows_predict_is_fitted_under_students_noise():
    left, right, rng = factors((200, 10), 1)
    X = rng.normal(left @ right.T, 0.1)
    X[:80, :3] += 1000
    X[0, 0] = np.nan
    assert bayesian(loss="student").fit(X).predict_entries(0, 0) == pytest.approx(1000, rel=0.01)


def test_a_far_group_of_values_is_not_left_out_as_wild():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.1, (100, 8))
    X[:, 1] = rng.normal(100 * (np.arange(100) < 33))
    model = BayesianWLRA(loss="student", random_state=0).fit(X)
    assert model.noise_variance_[1] > X[:, 1].var() / 2


def test_a_wild_value_whose_square_overflows_is_refused():
    X = np.random.default_rng(0).normal(size=(60, 8))
    X[0, 0] = 1e200
    with pytest.raises(ValueError, match="Column 0 of X has values beyond"):
        BayesianWLRA(loss="student").fit(X)


@pytest.mark.parametrize(("share", "expected"), [(0.97, 0), (1.03, 1)])
def test_a_component_of_a_wide_matrix_lasts_if_it_is_above_the_norm_of_the_noise(share, expected):
    (m, n), rng = (30, 3000), np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(count, m)))[0] for count in (m, n))
    values = np.append(share * (np.sqrt(m) + np.sqrt(n)), [np.sqrt(n)] * (m - 1))
    with open_source(left * values @ right.T, None, 1, usual_weight=None, estimator=None) as source:
        data = prepare(source, None, "common")
        state = at_rank(data, 1, Monitor(200, 0.0), rng)
    assert n_lasting(data, state) == expected
    assert (reliabilities(state)[0] > 0.5) == expected
