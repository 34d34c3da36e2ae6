"""Short and empty columns, error bars in gaps of any shape, and wild rows and values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from skwlra._backend.gaussians import Gaussians, pack
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, bayesian, fitted_matrix


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def table(shape, rank=2, noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    return rng.normal(signal + rng.normal(size=shape[1]), noise), rng


def coverage(model, full, gaps, weights=None):
    values, std = model.predict_entries(*np.nonzero(gaps), return_std=True, weights=weights)
    return np.mean(np.abs(values - full[gaps]) < 1.645 * std)


@pytest.mark.parametrize("shape", [(120, 25), (14, 60)], ids=["long", "short"])
def test_an_empty_column_is_typical_and_uncertain_at_any_origin(shape):
    X, _ = table(shape)
    means, spread = X.mean(axis=0), X.std()
    X[:, 3] = np.nan
    values, std = bayesian().fit(X - 5000).predict_entries(0, 3, return_std=True)
    assert np.quantile(means, 0.25) < values + 5000 < np.quantile(means, 0.75)
    assert 0.7 * spread < std < 1.5 * spread


@pytest.mark.parametrize("center", ["columns", "both"])
def test_one_high_entry_moves_its_column_only_a_little(center):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (100, 30))
    X[0, 0], X[1:, 0] = 5, np.nan
    assert bayesian(center=center).fit(X).predict_entries(1, 0) < 3.5


@pytest.mark.parametrize("center", ["columns", "both"])
@pytest.mark.parametrize("level", [-50, 1e5])
def test_a_short_column_may_lie_far_from_the_others_and_changes_none(center, level):
    full, rng = table((20, 150))
    X = np.where(rng.random(full.shape) < 0.5, np.nan, full)
    X[:, 0] = np.where(np.arange(20) < 6, full[:, 0], np.nan)
    near = fitted_matrix(bayesian(center=center).fit(X))
    X[:, 0] += level
    far = fitted_matrix(bayesian(center=center).fit(X))
    assert rms(far[:, 0] - level - full[:, 0]) < 0.5
    assert rms((far - near)[:, 1:]) < 0.02


def test_long_columns_know_nothing_of_each_others_units_and_origins():
    X, rng = table((100, 8))
    X[rng.random(X.shape) < 0.2] = np.nan
    units, origins = np.geomspace(1e-5, 1e5, 8), rng.normal(0, 100, 8)
    moved = fitted_matrix(bayesian().fit((X + origins) * units)) / units - origins
    assert_close(moved, fitted_matrix(bayesian().fit(X)), 1e-6)


@pytest.mark.parametrize("shape", [(100, 8), (22, 40)])
def test_equal_weights_are_no_weights(shape):
    X = table(shape)[0] * np.geomspace(1, 30, shape[1])
    weighted = bayesian().fit(X, weights=np.full(shape, 7.0))
    assert_close(fitted_matrix(weighted), fitted_matrix(bayesian().fit(X)), 1e-6)


def test_no_length_of_the_columns_is_a_cliff():
    full, _ = table((60, 40), noise=1)
    new = np.where(np.arange(40) % 2, np.nan, full[40:])
    errors = [rms(bayesian().fit(full[:m]).reconstruct(new) - full[40:]) for m in (29, 30, 31)]
    assert max(errors) < 1.02 * min(errors)


def curves_with_runs(count):
    """Rough curves, each of which lacks a quarter of its points in one run."""
    rng = np.random.default_rng(0)
    full = lfilter([1], [1, -0.96], rng.normal(size=(count, 140)))[:, 60:]
    full = rng.normal(full, 0.4)
    places = np.arange(80) - rng.integers(61, size=(count, 1))
    return full, (places >= 0) & (places < 20)


def test_intervals_hold_in_runs_and_an_empty_row_keeps_its_prior():
    full, gaps = curves_with_runs(400)
    X = np.where(gaps, np.nan, full)
    model, raw = bayesian(tol=1e-3).fit(X), bayesian(tol=1e-3)
    raw._calibrates = False
    assert coverage(raw.fit(X), full, gaps) < 0.8
    assert 0.86 < coverage(model, full, gaps) < 0.94
    empty = np.full((1, 80), np.nan)
    assert_allclose(*(each.reconstruct(empty, return_std=True) for each in (model, raw)))


@pytest.mark.parametrize("loss", ["squared", "student"])
def test_intervals_hold_in_new_rows_with_components_that_the_training_rows_lack(loss):
    full, rng = table((108, 400), rank=12, noise=0.5)
    model, new = bayesian(loss=loss).fit(full[:8]), full[8:]
    gaps = rng.random(new.shape) < 0.3
    values, std = model.reconstruct(np.where(gaps, np.nan, new), return_std=True)
    assert 0.85 < np.mean((np.abs(values - new) < 1.645 * std)[gaps]) < 0.95


def test_only_a_noisy_row_gets_wider_error_bars_and_by_as_much_as_it_is_noisier():
    full, rng = table((300, 400))
    full[0] += rng.normal(size=400) * 0.2 * np.sqrt(8)
    model = bayesian(n_components=2).fit(full)  # a spare component would take the noise
    assert model.row_noise_[0] == pytest.approx(9, rel=0.3)
    assert np.mean(model.row_noise_[1:] == 1) > 0.9
    kept = model.predict_entries(np.zeros(400, int), np.arange(400), return_std=True)[1]
    assert_allclose(kept, model.reconstruct(full[:1], return_std=True)[1][0])


@pytest.mark.parametrize("n_columns", [40, 2])
def test_rounding_a_derived_column_does_not_blow_up_the_other_error_bars(n_columns):
    full, _ = table((500, n_columns), noise=0.5)
    X = np.c_[full, 1.8 * full[:, 0] + 32]
    model, new = bayesian().fit(X[:400]), X[400:] * np.r_[1, np.nan, np.ones(n_columns - 1)]
    exact, rounded = (model.reconstruct(a, return_std=True)[1][:, 1] for a in (new, new.round(1)))
    if n_columns > 2:  # or the two columns that disagree are all that the row has
        assert np.median(rounded / exact) < 1.2
    assert rounded.max() < 2 * X[:, 1].std()


def test_error_bars_are_scaled_alike_on_dask():
    full, gaps = curves_with_runs(100)
    X = np.where(gaps, np.nan, full)
    found, expected = (
        bayesian(3, tol=1e-2).fit(data).reconstruct(X, return_std=True)
        for data in (lazy(X, (50, -1)), X)
    )
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(("loss", "freedom"), [("squared", 2.2), ("student", 3)])
def test_intervals_hold_under_heavy_tails(loss, freedom):
    signal, rng = table((600, 20), noise=0)
    full, gaps = signal + 0.3 * rng.standard_t(freedom, signal.shape), rng.random((600, 20)) < 0.3
    model = bayesian(2, loss=loss, tol=1e-3).fit(np.where(gaps, np.nan, full))
    assert 0.86 < coverage(model, full, gaps) < 0.94


def test_intervals_hold_under_dropout_in_short_columns_at_the_gaps_own_weights():
    signal, rng = table((12, 700), 1, noise=0)
    sigma = np.resize([[0.2], [0.2], [0.8]], (12, 1)) * np.ones(700)
    full = rng.normal(signal, sigma)
    gaps = rng.logistic(full, 0.3) < -1
    model = bayesian(missingness="low").fit(np.where(gaps, np.nan, full), weights=sigma**-2)
    assert 0.86 < coverage(model, full, gaps, sigma[gaps] ** -2) < 0.94
    lost = np.flatnonzero(gaps.all(axis=0))
    assert model.mean_[lost].mean() == pytest.approx(full[:, lost].mean(), abs=0.8)


@pytest.mark.parametrize("wild", [[5], [5, 6, 7, 50, 51]], ids=["one", "five"])
@pytest.mark.parametrize("with_features", [False, True])
def test_wild_training_rows_score_lowest(wild, with_features):
    X, rng = table((90, 40))
    keywords = {"row_features": X[:, :2].copy()} if with_features else {}
    X[wild] = rng.normal(0, 10, (len(wild), 40))
    X[wild[-1]] = X[wild[0]]  # so that neither has a component to itself
    scores = bayesian().fit(X, **keywords).score_samples(X, **keywords)
    others = np.delete(scores, wild)
    assert scores[wild].max() < 10 * others.min()
    assert np.median(others) == pytest.approx(-1, abs=0.3)


@pytest.mark.parametrize("weight", [1e-3, 1, 1e2, 1e8])
def test_a_wild_value_of_any_weight_stays_local(weight):
    full, rng = table((80, 16), noise=0)
    W = rng.lognormal(0, 1, full.shape)
    X = rng.normal(full, 0.1 / np.sqrt(W))
    X[4, 9], W[4, 9] = np.nan, weight
    expected = fitted_matrix(bayesian(loss="student").fit(X, weights=W))
    X[4, 9] = full[4, 9] + 100
    model = bayesian(loss="student").fit(X, weights=W)
    assert np.abs(fitted_matrix(model) - expected).max() < 0.2
    assert np.abs(model.residuals(X, weights=W)).argmax() == 4 * 16 + 9


def test_a_seeded_draw_does_not_hang_on_rounding():
    # With equal eigenvalues, rounding alone decides the eigenvectors.
    wobbles = 1e-13 * np.random.default_rng(0).normal(size=(2, 50, 6))
    first, second = (
        Gaussians(np.zeros((50, 3)), pack(np.eye(3)) + wobble).sample(np.random.default_rng(1))
        for wobble in wobbles
    )
    assert_close(first, second, 1e-10)


def test_tol_is_the_gain_that_is_left():
    X, _ = table((60, 12), 3, noise=1)
    loose, tight = (bayesian(3, center="both", tol=tol).fit(X) for tol in (1e-3, 3e-5))
    assert 0 < tight.elbo_ - loose.elbo_ < 2e-3 * X.size


def mostly_zero(seed):
    """Few rows to fit, in which many columns have at most a few entries above zero, and more."""
    full, _ = table((78, 120), noise=0.05, seed=seed)
    full = np.maximum(full - np.quantile(full, 0.85, axis=0), 0)
    return full[:12], full[12:]


@pytest.mark.parametrize("n_seen", [2, 60])
@pytest.mark.parametrize("seed", [0, 9])
def test_columns_that_were_nearly_all_zero_do_not_throw_new_rows_off(seed, n_seen):
    X, new = mostly_zero(seed)
    gaps = np.random.default_rng(0).random(new.shape).argsort(axis=1) >= n_seen
    found = bayesian().fit(X).reconstruct(np.where(gaps, np.nan, new))
    assert rms((found - new)[gaps]) < (1.5 if n_seen == 2 else 1) * rms(
        (X.mean(axis=0) - new)[gaps]
    )


def test_the_noise_of_tied_columns_is_the_same_in_blocks():
    X, _ = mostly_zero(0)
    noise = bayesian().fit(X).noise_variance_
    single = np.sum(X > 0, axis=0) == 1
    assert np.all(noise[single] > X.var(axis=0)[single] / 20)
    assert_allclose(bayesian().fit(lazy(X, 5)).noise_variance_[single], noise[single], rtol=0.01)


def test_a_lone_entry_takes_its_unit_from_its_weight():
    full, _ = table((60, 12))
    units = 10.0 ** np.linspace(-3, 3, 12)
    X = full * units
    X[1:, 0] = np.nan
    found = fitted_matrix(bayesian().fit(X, weights=np.ones_like(X) / units**2))
    assert rms(found[:, 0] / units[0] - full[:, 0]) < 3 * full[:, 0].std()


def test_a_lone_entry_that_is_light_by_chance_does_not_enlarge_its_unit():
    rng, units = np.random.default_rng(0), np.r_[np.ones(15), 1000]
    full = rng.normal(size=(60, 1)) * rng.normal(1, 0.2, 16)
    weights = rng.lognormal(5, 2, full.shape)
    weights[0, 0] = np.exp(5 - 2 * 2)
    X = rng.normal(full, weights**-0.5) * units
    X[1:, 0] = np.nan
    found = fitted_matrix(bayesian().fit(X, weights=weights / units**2))
    assert rms(found[:, 0] - full[:, 0]) < 2 * rms(X[0, 0] - full[:, 0])  # twice the plain error


def test_a_short_constant_column_stays_put_among_mixed_units():
    full, _ = table((40, 8))
    X = full * [0.01, 0.01, 0.01, 1, 1, 10, 10, 10]
    X[:3, 0], X[3:, 0] = 0.02, np.nan
    assert rms(fitted_matrix(bayesian().fit(X))[:, 0] - 0.02) < 0.01


@pytest.mark.parametrize("count", [1, 3, 4])
@pytest.mark.parametrize("form", [np.asarray, lambda X: lazy(X, 5)], ids=["array", "dask"])
def test_a_constant_column_does_not_follow_the_column_whose_unit_it_borrows(count, form):
    X = np.zeros((13, 5))
    X[:-count, :4], X[[0, 3, 5], 4] = np.nan, [1800, 200, 230]
    values, std = bayesian().fit(form(X)).reconstruct(X, return_std=True)
    assert np.abs(values[:, :4]).max() < 1
    assert std[0, :4].min() > 100


def test_equal_limits_on_both_sides_still_show_a_loading():
    full, _ = table((200, 8), rank=1)
    X, first = full.copy(), np.arange(8) == 0
    X[:, 0], X[100:, 0] = full[:, 0].mean(), np.nan
    limits = {"below": first & (full < X), "above": first & (full > X)}
    with pytest.warns(UserWarning, match="holds only limits"):
        found = fitted_matrix(bayesian().fit(X, **limits))
    assert np.corrcoef(found[100:, 0], full[100:, 0])[0, 1] > 0.3


def test_columns_of_one_entry_borrow_the_loadings_of_many_like_them():
    rng = np.random.default_rng(0)
    full = rng.normal(5 + rng.normal(0, 2, (30, 1)) * rng.normal(1, 0.2, 400), 0.5)
    X = np.where(rng.random(full.shape) < 0.07, full, np.nan)
    lone = np.sum(~np.isnan(X), axis=0) == 1
    assert (bayesian().fit(X).reconstruct(X) - full)[:, lone].std() < full.std() / 2


@pytest.mark.parametrize("count", [50, 500])
def test_a_first_other_value_in_a_constant_column_is_about_as_strange_as_one_row_in_all(count):
    """As the only other value among n, it would be √n standard deviations out."""
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(count, 1)), 1.0, (count, 8))
    new, X[:, 0] = np.r_[X[:, 1].std(), X[0, 1:]], 0.0
    residual = bayesian().fit(X).residuals([new])[0, 0]
    assert residual == pytest.approx(np.sqrt(count), rel=0.25)
