"""The defaults on data that is ordinary, and yet unlike the planted problems of other tests."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from skwlra import BayesianWLRA, RiemannianWLRA, RiemannianWLRACV, WeightedNMF
from tests.helpers import assert_close, fitted_matrix, planted, wlra
from verification._drawn import Drawn, compare_with_grid, draw_problem, true_error
from verification.claims.laws._draws import draw
from verification.claims.laws._trial import Trial

COARSE_GRID = (0.0, 1e-4, 1e-2, 1.0)
each_model = pytest.mark.parametrize(
    "make",
    [
        lambda: RiemannianWLRA(3, random_state=0),
        lambda: RiemannianWLRACV(random_state=0),
        lambda: BayesianWLRA(random_state=0),
    ],
    ids=["riemannian", "cv", "bayesian"],
)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def signal(seed=0, shape=(120, 20)):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])), rng


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [*range(10_000, 10_005), 12_660])  # the last runs away in its gaps
def test_the_default_is_never_far_from_the_best_of_a_grid(seed):
    assert compare_with_grid(draw_problem(seed), COARSE_GRID)[0] < 2


@pytest.mark.sampled
@each_model
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["relative", "trusted cells", "one large column"])
def test_a_few_heavy_cells_or_one_large_column_cannot_collapse_a_fit(make, kind):
    truth, rng = signal()
    sigma = 0.1 * np.abs(truth) if kind == "relative" else np.full(truth.shape, 0.1)
    units = np.where(np.arange(20) == 4, 1e4 if kind == "one large column" else 1, 1)
    X, weights = rng.normal(truth, sigma), sigma**-2
    if kind == "trusted cells":
        weights[[3, 50, 77], [2, 9, 15]] *= 1e7
    X[rng.random(X.shape) < 0.15] = np.nan
    model = make().fit(X * units, weights=weights / units**2)
    assert rms(fitted_matrix(model) / units - truth) < 0.1 * truth.std()


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(4))
def test_exact_data_gets_its_own_rank_whatever_the_rounding(seed, dtype):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(30, 1 + seed % 2)) @ rng.normal(size=(1 + seed % 2, 10))).astype(dtype)
    X[rng.random(X.shape) < 0.1] = np.nan
    model = RiemannianWLRACV([1, 2, 3, 4], random_state=0).fit(X)
    assert model.n_components_ == 1 + seed % 2


def test_the_choice_does_not_follow_the_last_bits_of_the_data():
    X, W = planted((60, 15))
    nudged = X * (1 + 1e-15 * np.random.default_rng(0).normal(size=X.shape))
    first, second = (wlra(lam="auto").fit(data, weights=W).lam_ for data in (X, nudged))
    assert first == pytest.approx(second, rel=1e-3)


def test_banded_gaps_fit_from_nearly_every_seed():
    errors = []
    for seed in range(8):
        truth, rng = signal(seed, (80, 40))
        band = np.abs(np.arange(80)[:, None] / 80 - np.arange(40) / 40) < 0.2
        X = np.where(band, rng.normal(truth, 0.01), np.nan)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = RiemannianWLRA(3, lam=0, center=None, random_state=seed)
            errors.append(true_error(Drawn(X, None, truth, 3, {}), model))
    assert np.sum(np.array(errors) < 0.2) >= 7


def test_a_warm_start_from_other_data_does_no_harm():
    (X, _), (other, _) = planted((60, 15), seed=1), planted((60, 15), seed=2)
    warm = wlra(warm_start=True).fit(1e6 * other + 1e8).fit(X)
    assert_close(fitted_matrix(warm), fitted_matrix(wlra().fit(X)), 1e-2)


def two_blocks():
    parts = [planted((30, 8), missing=0, seed=seed)[0] for seed in range(2)]
    return np.where(block_diag(*map(np.ones_like, parts)), block_diag(*parts), np.nan)


@pytest.mark.parametrize("make", [wlra, RiemannianWLRACV, WeightedNMF])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_blocks_that_share_no_entry_are_named(make):
    X = 10 + two_blocks()[np.random.default_rng(0).permutation(60)]
    with pytest.warns(UserWarning, match="2 unconnected blocks.*30×8 with column 0, 30×8 with col"):
        make().fit(X)


@pytest.mark.parametrize("make", [RiemannianWLRA, BayesianWLRA, WeightedNMF])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_forms_that_share_fewer_columns_than_there_are_components_are_named(make):
    rng = np.random.default_rng(0)
    whole = rng.normal(rng.random((80, 3)) @ rng.random((3, 16)), 0.01)

    def fit(shared):
        X = whole.copy()
        X[:40, :6] = X[40:, 6 + shared :] = np.nan
        return make(3, random_state=0).fit(X)

    assert np.isfinite(fit(shared=3).components_).all()
    with pytest.warns(UserWarning, match="2 blocks .* linked by fewer columns than the 3 comp"):
        fit(shared=2)


def test_a_zero_weight_breaks_a_link_and_lone_lines_are_no_blocks():
    X = np.pad(two_blocks(), (0, 2), constant_values=np.nan)
    X[0, 8], X[-1, -1] = 1.0, 2.0
    weights = np.ones_like(X)
    assert wlra(1).fit(X, weights=weights).converged_
    weights[0, 8] = 0
    with pytest.warns(UserWarning, match="2 unconnected blocks"):
        wlra().fit(X, weights=weights)


def test_a_sparse_table_of_clicks_has_to_say_that_its_zeros_are_missing():
    clicks = csr_array(1.0 * (np.random.default_rng(0).random((60, 30)) < 0.3))
    with pytest.raises(ValueError, match='absent="zero"'):
        wlra().fit(clicks)
    model = wlra(absent="missing").fit(clicks)
    assert_array_equal(fitted_matrix(model), 1.0)


def test_a_huge_column_that_nothing_predicts_is_named():
    X, rng = signal()
    X[rng.random(X.shape) < 0.2] = np.nan
    X[:, 4] *= 1000
    assert RiemannianWLRA(3, random_state=0).fit(X).converged_
    X[:, 4] = rng.permutation(X[:, 4])
    with pytest.warns(UserWarning, match="Column 4 holds 100.0% of the variance"):
        RiemannianWLRA(3, random_state=0).fit(X)
    assert RiemannianWLRA(3, scale="std", random_state=0).fit(X).converged_


def test_a_light_column_that_lam_holds_to_its_mean_is_named_with_a_remedy_that_works():
    problem = draw_problem(5146)
    column = problem.truth.std(axis=0).argmax()
    with pytest.warns(UserWarning, match=f'Column {column} is far larger .* scale="weights"'):
        error = true_error(problem, RiemannianWLRA(problem.rank, random_state=0))
    remedy = RiemannianWLRA(problem.rank, scale="weights", random_state=0)
    assert true_error(problem, remedy) < error / 5


def test_a_large_column_that_nothing_predicts_leaves_the_other_columns_their_fit():
    problem = draw_problem(5038)
    assert problem.kind["units"] == "one large"
    model = RiemannianWLRA(problem.rank, random_state=0)
    fitted = model.inverse_transform(model.fit_transform(problem.X, weights=problem.weights))
    errors = np.sqrt(np.mean((fitted - problem.truth) ** 2, axis=0))
    assert np.median(errors / problem.truth.std(axis=0)) < 0.5  # the means alone give 1
    assert rms(errors) < 0.2 * rms(problem.truth.std(axis=0))  # and it keeps its own


@pytest.mark.filterwarnings("ignore:X falls into", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Column")
def test_the_search_for_the_rank_checks_its_last_fit_too():
    """Two forms, of which one has a huge column. Its component ran away in the other's columns."""
    rows = draw(90485, "RiemannianWLRACV").train
    fills = fitted_matrix(RiemannianWLRACV(random_state=0).fit(rows.X))
    errors = (fills - rows.values) / rows.values.std(axis=0)
    assert np.sqrt(np.mean(errors[~rows.seen] ** 2)) < 2


def test_gaps_that_are_drawn_to_zero_get_a_warning():
    X = load_iris().data
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    with pytest.warns(UserWarning, match="worse than the columns' means"):
        RiemannianWLRA(3, center=None, random_state=0).fit(X + 20)
    RiemannianWLRA(3, center=None, random_state=0).fit(X - np.nanmean(X, axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_a_short_column_with_large_fills_does_not_cost_the_table_its_fit(seed):
    """Its three entries lie in ordinary rows, so they understate the values in its gaps."""
    rng = np.random.default_rng(seed)
    scores, units = np.append(rng.normal(size=27), [-0.2, 0.0, 0.2]), rng.lognormal(0, 2, 80)
    truth, sigma = np.outer(scores, units), np.tile(0.01 * units, (30, 1))
    X = rng.normal(truth, sigma)
    X[:-3, 0] = np.nan
    fitted = fitted_matrix(RiemannianWLRA(1, random_state=0).fit(X, weights=sigma**-2))
    assert rms(((fitted - truth) / sigma)[:, 1:]) < 1  # which is the noise


@pytest.mark.parametrize("share", [0, 0.1])
def test_new_rows_are_trusted_where_the_row_offsets_are_all_the_signal(share):
    rng = np.random.default_rng(0)
    X = rng.normal(15 * rng.normal(size=(200, 1)) + np.arange(12), 0.01)
    train, gaps = (
        np.where(rng.random((130, 12)) < share, np.nan, X[:130]),
        rng.random((70, 12)) < 0.4,
    )
    model = RiemannianWLRA(center="both", random_state=0).fit(train)
    assert_allclose(model.reconstruct(np.where(gaps, np.nan, X[130:])), X[130:], atol=0.2)


@pytest.mark.parametrize("spare", [1, 2])
@pytest.mark.parametrize("shape", [(200, 30), (40, 150)], ids=["tall", "wide"])
def test_a_spare_component_does_not_cancel_the_fills_of_bright_rows(shape, spare):
    rng = np.random.default_rng(2)
    scores = rng.gamma(1, size=(shape[0], 2)) * np.exp(2 * rng.normal(size=(shape[0], 1)))
    truth = scores @ rng.gamma(1, size=(2, shape[1]))
    X = np.where(rng.random(shape) < 0.2, np.nan, rng.normal(truth, 1e-3))
    exact, ample = (RiemannianWLRA(k, random_state=0).fit(X) for k in (2, 2 + spare))
    assert rms(ample.reconstruct(X) - truth) < 3 * rms(exact.reconstruct(X) - truth)
    assert ample.singular_values_[2] < 1e-3 * ample.singular_values_[1]


@pytest.mark.parametrize("seed", range(2, 7))
def test_small_spare_components_stay_small_where_half_of_the_cells_are_gaps(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 30))
    X = truth + 1e-3 * rng.normal(size=truth.shape)
    X[rng.random(X.shape) < 0.5] = np.nan
    assert rms(RiemannianWLRA(4, random_state=0).fit(X).reconstruct(X) - truth) < 0.1


@pytest.mark.filterwarnings("ignore:Column 2 is far larger")
def test_a_heavy_new_row_whose_scores_go_astray_is_filled_under_the_factor_model():
    trial = Trial("RiemannianWLRA", draw(420345, "RiemannianWLRA"))
    new, rng = trial.problem.new, np.random.default_rng(0)
    for _ in range(5):
        rows = replace(new, seen=rng.random(new.values.shape) < 0.5)
        assert trial.gaps_of(rows).errors(trial.base.served(rows)).ratio < 2
