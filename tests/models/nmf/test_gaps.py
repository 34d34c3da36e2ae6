"""`WeightedNMF` at its default `lam`, beside column means and beside fits without a penalty."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning

from skwlra import WeightedNMF
from skwlra._backend.factor_model import FactorModel
from skwlra._data.input import read_entries
from skwlra._data.scaling import make_scaling
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, fitted_matrix


def nmf(rank=3, **parameters):
    return WeightedNMF(rank, **{"n_init": 1, "tol": 1e-4, "random_state": 0} | parameters)


def table(m=120, n=16, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.gamma(2, 0.5, (m, 3)) @ rng.gamma(1, 1, (3, n)), noise)


def gaps_like(kind, shape):
    rng, (rows, columns) = np.random.default_rng(1), np.indices(shape)
    return {
        "few": rng.random(shape) < 0.15,
        "most": rng.random(shape) < 0.7,
        "band": np.abs(rows / shape[0] - columns / shape[1]) > 0.2,
        "runs": (columns - rng.integers(shape[1], size=(shape[0], 1))) % shape[1] < shape[1] // 2,
        "forms": np.where(rows % 2, columns < shape[1] // 2 - 1, columns > shape[1] // 2),
    }[kind]


def over_plain(guess, full, gaps, means):
    return np.linalg.norm((guess - full)[gaps]) / np.linalg.norm((means - full)[gaps])


FULL = table()
HOLED = np.where(gaps_like("few", FULL.shape), np.nan, FULL)


@pytest.fixture(scope="module")
def complete():
    return nmf(tol=1e-7).fit(FULL)


@pytest.fixture(scope="module")
def holed():
    return nmf().fit(HOLED)


@pytest.mark.parametrize(("kind", "rank"), [("most", 6), ("runs", 6), ("band", 3), ("forms", 3)])
@pytest.mark.filterwarnings("ignore:X falls into 2 blocks")
def test_gaps_of_any_shape_beat_column_means(kind, rank):
    gaps = gaps_like(kind, FULL.shape)
    X = np.where(gaps, np.nan, FULL)
    assert over_plain(fitted_matrix(nmf(rank).fit(X)), FULL, gaps, np.nanmean(X, axis=0)) < 1


def test_gaps_in_pure_noise_get_the_means_and_entries_keep_their_fit():
    full = np.random.default_rng(0).normal(5, 1, (200, 8))
    gaps = gaps_like("few", full.shape)
    X = np.where(gaps, np.nan, full)
    model = nmf(5).fit(X)
    assert over_plain(fitted_matrix(model), full, gaps, np.nanmean(X, axis=0)) < 1.05
    assert model.chi2_ < 0.7 * np.nansum((X - 5) ** 2)


def test_a_factor_does_not_run_away_in_a_gap():
    X = np.array([[0.001, 1], [0.002, 2], [1, np.nan]])
    assert nmf(1, lam=0.0).fit(X).predict_entries(2, 1) > 100
    assert nmf(1).fit(X).predict_entries(2, 1) < 20


def test_weights_that_follow_the_values_do_not_drag_the_gaps_down():
    full = np.random.default_rng(0).lognormal(0, 0.7, (300, 6))
    gaps = gaps_like("few", full.shape)
    model = nmf().fit(np.where(gaps, np.nan, full), weights=(0.1 * full) ** -2)
    assert fitted_matrix(model)[gaps].mean() == pytest.approx(full.mean(), rel=0.2)


def test_precise_data_is_hardly_penalised():
    full, gaps = table(noise=0.01), gaps_like("few", FULL.shape)
    X = np.where(gaps, np.nan, full)
    assert np.std((fitted_matrix(nmf().fit(X)) - full)[gaps]) < 0.016


def test_complete_data_gets_no_penalty(complete, holed):
    free = nmf(lam=0.0, tol=1e-7).fit(FULL)
    assert complete.lam_ == free.lam_ == 0 < holed.lam_
    assert_array_equal(complete.components_, free.components_)
    assert nmf(lam=0.5).fit(HOLED).lam_ == 0.5
    for model in (complete, holed):
        expected = [nnls(model.components_.T, row)[0] for row in FULL[:5]]
        assert_close(model.transform(FULL[:5]), expected, 1e-7)


def test_one_hole_changes_little(complete):
    X = FULL.copy()
    X[3, 4] = np.nan
    model = nmf(tol=1e-7).fit(X)
    assert model.chi2_ == pytest.approx(complete.chi2_, rel=0.01)
    assert np.std(fitted_matrix(model) - fitted_matrix(complete)) < 0.02


def test_holes_after_a_complete_fit_beat_column_means():
    full = table(240)
    model, new = nmf(6).fit(full[:120]), full[120:]
    gaps = gaps_like("most", new.shape)
    guess = model.inverse_transform(model.transform(np.where(gaps, np.nan, new)))
    assert over_plain(guess, new, gaps, full[:120].mean(axis=0)) < 0.8


def test_empty_and_short_lines_get_typical_values_and_change_no_others(holed):
    X = np.pad(HOLED, ((0, 1), (0, 2)), constant_values=np.nan)
    X[:2, -1] = 3.0
    model, means = nmf().fit(X), np.nanmean(HOLED, axis=0)
    fitted = fitted_matrix(model)
    assert_allclose(fitted[-1, :-2], means, atol=0.3)
    assert_allclose(fitted[:, -2:].mean(axis=0), [means.mean(), 3], rtol=0.25)
    assert np.std(fitted[:-1, :-2] - fitted_matrix(holed)) < 0.1
    X[:, -2] = 1000  # a column that the fit never saw says nothing
    assert_close(model.transform(X[:-1]), model.embedding_[:-1], 1e-8)


def test_the_units_do_not_matter(holed):
    scaled = nmf().fit(HOLED * 2.0**20, weights=np.full(HOLED.shape, 2.0**-9))
    assert_close(fitted_matrix(scaled) / 2.0**20, fitted_matrix(holed), 1e-3)
    assert scaled.lam_ / 2.0**20 == pytest.approx(holed.lam_, rel=1e-2)


@pytest.mark.parametrize(("size", "tolerance"), [(0.3, 1e-6), (2.0, 1e-2)])
def test_the_score_turns_each_entry_into_a_gap(holed, size, tolerance):
    """A row of over the usual size keeps the width that its prior has with all its entries."""
    rows, squares = FULL.mean(axis=0) + size * (HOLED[:3] - FULL.mean(axis=0)), []
    for i, j in np.argwhere(~np.isnan(rows)):
        rest = np.where(np.arange(16) == j, np.nan, rows[[i]])
        squares.append((holed.transform(rest)[0] @ holed.components_[:, j] - rows[i, j]) ** 2)
    assert holed.score(rows) == pytest.approx(-np.mean(squares), rel=tolerance)


def test_pickles_and_resamples_keep_the_prior(holed):
    assert_close(pickle.loads(pickle.dumps(holed)).transform(HOLED), holed.embedding_, 1e-8)
    assert_array_equal(holed.bootstrap(HOLED, n_resamples=2).found_share > 0, True)


def test_a_robust_loss_keeps_wild_values_out_of_the_gaps(holed):
    gaps, spikes = np.isnan(HOLED), np.random.default_rng(2).random(FULL.shape) < 0.02
    model = nmf(loss="student").fit(HOLED + 1000 * spikes)
    errors = [np.std((fitted_matrix(each) - FULL)[gaps]) for each in (model, holed)]
    assert errors[0] < 1.2 * errors[1]
    assert np.diff(model.history_["objective"]).max() <= 1e-6 * model.objective_


@pytest.mark.thorough
def test_a_dask_array_gets_the_same_fit():
    X = HOLED[:60, :8]
    chunked, whole = (nmf(1, tol=1e-2).fit(each) for each in (lazy(X, (30, -1)), X))
    assert_close(chunked.components_, whole.components_, 1e-6)


def test_starts_end_early_only_where_they_agree():
    assert len(WeightedNMF(1, random_state=0).fit(FULL).start_chi2_) == 8
    blocks = np.kron(np.diag([1.0, 1.05, 1.1, 1.15, 1.2]), np.ones((3, 3)))
    model = WeightedNMF(2, random_state=0).fit(blocks)
    assert len(model.start_chi2_) > 8
    assert model.chi2_ == pytest.approx(9 * (1 + 1.05**2 + 1.1**2), rel=1e-3)


def test_a_column_of_one_entry_does_not_move_a_new_row():
    rng = np.random.default_rng(0)
    X = rng.random((60, 2)) @ rng.random((2, 6)) + 0.01 * rng.random((60, 6))
    X[1:, 0] = np.nan
    model, rows = WeightedNMF(2, random_state=0).fit(X), np.tile(X[0], (2, 1))
    rows[1, 0] += 100
    first, second = model.transform(rows)
    np.testing.assert_allclose(first, second)


@pytest.mark.parametrize("seed", range(3))
def test_gaps_in_the_largest_column_are_predicted_from_the_others(seed):
    """Under equal weights that column takes a factor to itself, which its gaps leave open."""
    full, gaps = table(noise=0.1, seed=seed), gaps_like("few", FULL.shape)
    full[:, 0] *= 1000
    X, known = np.where(gaps, np.nan, full), ~gaps[:, 0]
    others = np.column_stack([np.ones(len(full)), full[:, 1:]])
    regressed = others @ np.linalg.lstsq(others[known], full[known, 0])[0]
    errors = [
        np.std((each - full[:, 0])[~known])
        for each in (fitted_matrix(nmf(4).fit(X))[:, 0], regressed)
    ]
    assert errors[0] < 1.5 * errors[1]


def test_the_gaps_of_rare_large_samples_are_not_shrunk():
    rng = np.random.default_rng(0)
    truth = rng.gamma(0.3, 3, (250, 3)) @ rng.gamma(0.5, 1, (3, 18))
    sigma, gaps = 0.02 * truth.mean(axis=0) + 0.1 * truth, gaps_like("few", truth.shape)
    X = np.where(gaps, np.nan, rng.normal(truth, sigma))
    fits = (fitted_matrix(nmf(lam=lam).fit(X, weights=sigma**-2)) for lam in ("auto", 0))
    held, free = (np.std((each - truth)[gaps]) for each in fits)
    assert held < 1.2 * free


def test_a_value_far_outside_a_narrow_column_does_not_move_the_gaps():
    X = HOLED.copy()
    X[:, 0] *= 1e-6
    model, rows = nmf().fit(X), np.full((2, 16), np.nan)
    rows[:, 1], rows[1, 0] = FULL[0, 1], 1.0
    assert_allclose(*model.reconstruct(rows), atol=1e-3)


def test_a_row_that_has_drifted_off_the_model_does_not_run_along_a_weak_factor():
    loadings = np.column_stack([np.full(6, 10.0), [10, 0.2, -0.2, 0.2, -0.2, 0]])
    zeros, ones, row = np.zeros(6), np.ones(6), 100 + np.array([np.nan, 9, -9, 9, -9, 0])
    trusted = {"centers": zeros, "radii": np.inf * ones, "explained_shares": ones}
    model, seen = FactorModel(zeros, loadings, ones, zeros, ones, trusted), loadings[1:]
    normal = np.linalg.solve(seen.T @ seen + np.eye(2), seen.T @ row[1:])
    [scores] = model.scores(read_entries([row]), make_scaling(0.0, 1.0, ones))
    assert_allclose(scores, normal, rtol=0.25)


def plume(**parameters):
    """A model, and a row in which a source with columns of its own is 100 times its usual size."""
    rng = np.random.default_rng(0)
    profiles = rng.uniform(1, 3, (2, 12)) * [np.arange(12) < 9, np.arange(12) > 7]
    X = rng.normal(rng.gamma(4, 0.25, (200, 2)) @ profiles, 0.05)
    return nmf(2, **parameters).fit(X), np.array([[1, 100]]) @ profiles


def test_a_gap_follows_a_source_far_stronger_than_any_in_training():
    model, row = plume()
    filled = model.reconstruct(np.where(np.arange(12) == 10, np.nan, row))
    assert filled[0, 10] == pytest.approx(row[0, 10], rel=0.05)


@pytest.mark.parametrize("loss", ["student", "huber"])
def test_under_a_robust_loss_a_gap_does_not_follow_one_far_value(loss):
    model, _ = plume(loss=loss)
    rows = np.tile(model.components_.sum(axis=0), (2, 1))
    rows[:, 3], rows[1, 2] = np.nan, 1e4
    assert_allclose(*model.reconstruct(rows), atol=0.1)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_bootstrap_takes_gaps_and_a_column_of_one_entry(loss):
    X = np.random.default_rng(0).poisson(10 * np.abs(FULL)) + 0 * HOLED
    X[0, 1], X[1:, 1] = 10, np.nan
    model = nmf(loss=loss).fit(X)
    assert np.isfinite(model.residuals(X)[0, 1])
    found = model.bootstrap(X, n_resamples=5).components
    assert np.linalg.norm(found.mean(axis=0) - model.components_) < 0.2 * np.linalg.norm(found[0])


def test_a_fit_that_has_not_converged_says_that_more_than_tol_is_left():
    for max_iter in range(12, 40, 3):
        with pytest.warns(ConvergenceWarning) as caught:
            nmf(5, tol=1e-7, max_iter=max_iter).fit(FULL)
        assert float(re.search(r"gain of (\S+)", str(caught[0].message))[1]) > 1e-7


def test_known_profiles_fill_the_gaps_of_a_few_precise_rows():
    rng = np.random.default_rng(0)
    profiles = rng.gamma(1, 1, (3, 16))
    full = rng.normal(rng.gamma(2, 0.5, (4, 3)) @ profiles, 0.001)
    X = np.where(gaps_like("few", full.shape), np.nan, full)
    assert_allclose(fitted_matrix(nmf().fit(X, known_components=profiles)), full, atol=0.01)


def test_a_model_whose_gaps_were_held_to_the_columns_means_still_opens(holed):
    state = holed.__getstate__()
    prior = {name: state["_state"]["gap_prior"][name] for name in ("means", "weights")}
    older = WeightedNMF.__new__(WeightedNMF)
    older.__setstate__(state | {"_state": state["_state"] | {"gap_prior": prior}})
    row = HOLED[np.isnan(HOLED).any(axis=1)][0]
    roots = np.where(np.isnan(row), np.sqrt(prior["weights"]), 1.0)
    targets = np.where(np.isnan(row), prior["means"] * state["_state"]["unit"], row)
    expected = nnls((holed.components_ * roots).T, targets * roots)[0]
    assert_close(older.transform([row])[0], expected, 1e-7)
    assert older.score([row]) < 0


@pytest.mark.parametrize("loss", ["squared", "student"])
def test_gaps_do_not_tie_the_resamples_to_the_fit(loss):
    X = np.where(gaps_like("runs", FULL.shape), np.nan, table(noise=0.1))
    X[0, ~np.isnan(X[0])] += 1000 * (loss == "student") * (np.arange(8) == 0)
    spreads = []
    for lam in ("auto", 0):
        shapes = nmf(1, lam=lam, loss=loss).fit(X).bootstrap(X, n_resamples=20).components
        spreads.append(np.std(shapes / shapes.sum(axis=-1, keepdims=True), axis=0).mean())
    assert 0.6 < spreads[0] / spreads[1] < 1.5


def test_one_gap_does_not_shrink_a_large_row_with_error_bars_to_match():
    rng = np.random.default_rng(0)
    truth = rng.gamma(1, 1, (200, 3)) @ rng.gamma(0.5, 2, (3, 14))
    sigma, large_sigma = 0.05 + 0.1 * truth, 0.05 + 3 * truth
    model = nmf().fit(rng.normal(truth, sigma), weights=sigma**-2)
    large = rng.normal(30 * truth, large_sigma)
    large[np.arange(200), rng.integers(14, size=200)] = np.nan
    found = model.reconstruct(large, weights=large_sigma**-2)
    assert found.sum() == pytest.approx(30 * truth.sum(), rel=0.05)
