"""The default fit where gaps come in bands or forms, or only after the fit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from skwlra import RiemannianWLRA, RiemannianWLRACV
from tests.helpers import assert_close, fitted_matrix
from verification._drawn import draw_problem
from verification.claims.laws import ignorance
from verification.claims.laws._draws import draw
from verification.claims.laws._errors import Gaps
from verification.claims.laws._survey import judge
from verification.claims.laws._trial import Trial


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def observed(seen, rank, seed, noise=0.2):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(len(seen), rank)) @ rng.normal(size=(rank, seen.shape[1])) + 5
    return truth, np.where(seen, rng.normal(truth, noise), np.nan)


def band(n_rows, n_columns, width):
    return np.abs(np.linspace(0, 1, n_rows)[:, None] - np.linspace(0, 1, n_columns)) < width / 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
def test_a_band_is_completed_from_any_seed(seed, penalty):
    seen = band(300, 90, 0.2)
    truth, X = observed(seen, 3, seed=7)
    model = RiemannianWLRA(3, penalty=penalty, random_state=seed).fit(X)
    assert rms((fitted_matrix(model) - truth)[~seen]) < 0.25 * truth.std()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [6076, 6133, 6141])
def test_the_search_passes_the_lams_at_which_a_spare_component_cancels_a_missing_corner(seed):
    problem = draw_problem(seed)
    X, W, gaps = problem.X, problem.weights, np.isnan(problem.X)
    fills = fitted_matrix(RiemannianWLRA(problem.rank).fit(X, weights=W))
    means = np.average(np.nan_to_num(X), axis=0, weights=W * ~gaps)
    ours, plain = (rms((W**0.5 * (each - problem.truth))[gaps]) for each in (fills, means))
    assert ours < 0.6 * plain


def test_a_spare_component_does_not_cancel_large_missing_counts():
    rng = np.random.default_rng(3)
    logs = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 25)) / 2 + rng.normal(6, 1, 25)
    X, gaps = 1.0 * rng.poisson(np.exp(logs)), rng.random(logs.shape) < 0.25
    model = RiemannianWLRA(5, loss="poisson").fit(np.where(gaps, np.nan, X))
    fills, rates = model.predict_entries(*np.nonzero(gaps)), np.exp(logs[gaps])
    assert rms(fills - rates) < 0.2 * rates.std()


@pytest.mark.parametrize("wide", [False, True])
def test_a_few_bright_rows_are_filled_far_beyond_a_column_that_saw_none_of_them(wide):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 30))
    truth[:5] *= 50
    gaps = rng.random(truth.shape) < 0.15
    gaps[:5, 0] = True
    truth, gaps = (np.tile(each, (1, 10 if wide else 1)) for each in (truth, gaps))
    model = RiemannianWLRA(2).fit(np.where(gaps, np.nan, rng.normal(truth, 0.2)))
    assert rms((fitted_matrix(model) - truth)[gaps]) < 0.05 * rms(truth[gaps])


@pytest.mark.parametrize("seed", range(3))
def test_three_forms_are_joined_by_their_few_shared_columns(seed):
    places = np.arange(38) - 11 * (np.arange(300)[:, None] % 3)
    seen = (places >= 0) & (places < 16)
    truth, X = observed(seen, 2, seed)
    model = RiemannianWLRA(2, random_state=0).fit(X)
    assert rms((fitted_matrix(model) - truth)[~seen]) < 0.25 * truth.std()


def test_the_search_finds_the_rank_of_a_band():
    assert (
        RiemannianWLRACV(random_state=0).fit(observed(band(200, 50, 0.4), 2, 0)[1]).n_components_
        == 2
    )


def test_the_seed_changes_neither_lam_nor_the_variances():
    X = observed(np.random.default_rng(0).random((60, 12)) < 0.6, 3, seed=1, noise=1.0)[1]
    first, second = (RiemannianWLRA(3, random_state=seed).fit(X) for seed in range(2))
    assert_allclose(first.explained_variance_, second.explained_variance_, rtol=0.03)


def test_gaps_in_pure_noise_are_filled_as_well_as_by_column_means():
    rng = np.random.default_rng(0)
    full, gaps = rng.normal(size=(1500, 8)), rng.random((1500, 8)) < 0.1
    model = RiemannianWLRA(4, random_state=0).fit(np.where(gaps, np.nan, full))
    assert rms((fitted_matrix(model) - full)[gaps]) < 1.05 * rms(full[gaps])


def lopsided_rows(count, rng):
    """Some components live on two or three columns, which holes easily remove."""
    loadings = np.eye(12, 20) + np.eye(12, 20, 8) + 0.02 * np.cos(np.arange(240).reshape(12, 20))
    return rng.normal(rng.normal(size=(count, 12)) * np.linspace(3, 1, 12) @ loadings, 0.3)


def test_holes_after_a_complete_fit_get_their_conditional_means():
    rng = np.random.default_rng(0)
    X, new = lopsided_rows(400, rng), lopsided_rows(100, rng)
    pca, holes = PCA(12).fit(X), rng.random(new.shape) < 0.25
    covariance, filled = pca.get_covariance(), new - pca.mean_
    for row, gaps in zip(filled, holes, strict=True):
        known = np.linalg.solve(covariance[np.ix_(~gaps, ~gaps)], row[~gaps])
        row[gaps] = covariance[np.ix_(gaps, ~gaps)] @ known
    model = pickle.loads(pickle.dumps(RiemannianWLRA(12).fit(X)))
    expected = filled @ pca.components_.T
    ours = model.transform(np.where(holes, np.nan, new))
    assert rms(ours - expected) < 0.1 * rms(pca.transform(new) - expected)
    faint = model.transform(np.where(holes, 99.0, new), weights=np.where(holes, 1e-9, 1.0))
    assert_close(faint, ours, 1e-4)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_one_hole_in_training_does_not_leave_later_holes_unprotected(method):
    rng = np.random.default_rng(1)
    X, new = lopsided_rows(400, rng), lopsided_rows(300, rng)
    X[3, 4], holes = np.nan, rng.random(new.shape) < 0.25
    model = getattr(RiemannianWLRA(12, random_state=0), method)(X)
    ours, by_means = (
        rms(model.transform(np.where(holes, fill, new)) - model.transform(new))
        for fill in (np.nan, model.mean_)
    )
    assert ours < by_means


def test_components_are_sorted_by_what_they_explain_under_the_weights():
    rng = np.random.default_rng(0)
    light = np.arange(30) < 15
    X = rng.normal(
        np.outer(rng.normal(0, 3, 150), light) + np.outer(rng.normal(size=150), ~light), 0.1
    )
    model = RiemannianWLRA(2, random_state=0).fit(X, weights=np.where(light, 0.02, 1.0)[None])
    assert_allclose(model.explained_variance_ratio_, [0.84, 0.15], atol=0.05)
    assert np.sum(model.components_[0, ~light] ** 2) > 0.95
    assert_allclose(model.singular_values_, np.linalg.norm(model.embedding_, axis=0))


def test_a_few_short_training_rows_keep_their_scores_and_leave_new_ones_protected():
    rng = np.random.default_rng(2)
    X, new = lopsided_rows(400, rng), lopsided_rows(300, rng)
    X[:3, 2:], holes = np.nan, rng.random(new.shape) < 0.25
    model = RiemannianWLRA(12, random_state=0).fit(X)
    assert_close(model.transform(X), model.embedding_, 1e-9)
    plain = RiemannianWLRA(12, lam=model.lam_, random_state=0).fit(X)
    ours, theirs = (
        rms(each.transform(np.where(holes, np.nan, new)) - each.transform(new))
        for each in (model, plain)
    )
    assert ours < theirs


@pytest.mark.parametrize("seed", [317, 324, 10021, 42106])
@pytest.mark.filterwarnings("ignore:Column .* is far larger and lighter")
def test_short_lines_in_mixed_units_are_not_filled_with_noise(seed):
    trial = Trial("RiemannianWLRA", draw(seed, "RiemannianWLRA"))
    assert trial.gaps.errors(trial.base.answer).ratio < 1.2


@pytest.mark.parametrize("seed", [324, 30222, 30024])
def test_rows_that_lack_half_of_unequal_columns_are_no_worse_than_plain(seed):
    [result] = judge({"law-ignorance": ignorance.check}, seed, "RiemannianWLRA")
    assert result.faults == []


@pytest.mark.filterwarnings("ignore:Column .* holds")
def test_the_noise_of_light_rows_is_not_expected_of_heavy_ones():
    """Complete rows of pure noise, with unequal weights and one large column, and then holes."""
    trial = Trial("RiemannianWLRA", draw(90206, "RiemannianWLRA"))
    assert trial.gaps.errors(trial.base.answer).ratio < 1.2


@pytest.mark.filterwarnings("ignore:Column .* holds")
@pytest.mark.parametrize("seed", [30024, 30073])
def test_small_columns_beside_a_large_one_are_not_filled_with_noise(seed):
    trial = Trial("RiemannianWLRA", problem := draw(seed, "RiemannianWLRA"))
    assert Gaps(problem, problem.train, standardize=True).errors(trial.base.answer).ratio < 1.5


@pytest.mark.parametrize("seed", [30006, 30030])
def test_rounding_does_not_move_the_start_of_a_fit_to_noise(seed):
    X = (problem := draw(seed, "RiemannianWLRA")).train.X
    plain, scaled = (RiemannianWLRA(problem.rank).fit(unit * X) for unit in (1, 0.01))
    assert_allclose(100 * fitted_matrix(scaled), fitted_matrix(plain), atol=0.02 * np.nanstd(X))


def test_lost_high_readings_are_filled_in_full():
    truth = observed(np.ones((200, 12), bool), 2, seed=0)[0]
    lost = truth - truth.mean(axis=0) > 1.8 * truth.std(axis=0)
    model = RiemannianWLRA(2, random_state=0).fit(np.where(lost, np.nan, truth))
    assert_allclose(fitted_matrix(model)[lost], truth[lost], atol=0.01)


def test_a_column_of_two_close_entries_does_not_rule_a_new_row():
    seen = np.random.default_rng(0).random((40, 10)) < 0.8
    seen[2:, 0], seen[:2, 0] = False, True
    _, X = observed(seen, 2, seed=1)
    X[:2, 0] = 5.0, 5.001
    model, row = RiemannianWLRA(2, random_state=0).fit(X), np.full((1, 10), np.nan)
    row[0, 0] = 6.0
    filled = model.inverse_transform(model.transform(row))[0]
    assert np.all(np.abs(filled - np.nanmean(X, axis=0))[1:] < np.nanstd(X, axis=0)[1:])


@pytest.mark.parametrize(
    "options", [{}, {"center": "both"}, {"scale": "std"}, {"center": None}], ids=str
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_score_is_the_error_that_reconstruct_makes_in_one_more_hole(options, weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(230, 3)) @ rng.normal(size=(3, 8)), rng.uniform(0.1, 1, 8))
    weights = np.tile(rng.uniform(0.5, 2, 8), (230, 1)) ** weighted
    model = RiemannianWLRA(6, **options).fit(X[:200], weights=weights[:200])
    new, weights = np.where(rng.random((30, 8)) < 0.15, np.nan, X[200:]), weights[200:]
    new[0, 0] = 300  # which informs no other cell
    holed = (np.where(np.arange(8) == j, np.nan, new) for j in range(8))
    fills = np.array([model.reconstruct(each, weights=weights) for each in holed])
    squares, seen = (np.einsum("jij->ij", fills) - new) ** 2, ~np.isnan(new)
    expected = np.average(squares[seen], weights=weights[seen])
    assert -model.score(new, weights=weights) == pytest.approx(expected, rel=1e-6)


def test_ranks_that_tie_in_the_gaps_are_told_apart_by_scattered_cells():
    rng, full = np.random.default_rng(0), load_digits().data
    gaps = (rng.random((len(full), 1)) < 0.4) & (np.arange(64) >= 24)
    X = np.where(gaps, np.nan, full)
    served = np.where(rng.random(full.shape) < 0.05, np.nan, full)
    default = RiemannianWLRACV(penalty="nuclear").fit(X)
    shaped = RiemannianWLRACV(penalty="nuclear", cv=5, random_state=0).fit(X)

    def ratio(rows):
        first, second = ((m.reconstruct(rows) - full)[np.isnan(rows)] for m in (default, shaped))
        return rms(first) / rms(second)

    assert ratio(X) < 1.01
    assert ratio(served) < 0.97
