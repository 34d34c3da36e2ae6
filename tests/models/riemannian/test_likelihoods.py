"""GLM-PCA and logistic PCA, beside literal objectives and scikit-learn's regressions."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.sparse import csr_array, random_array
from scipy.special import expit, xlogy
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

from skwlra import RiemannianWLRA, RiemannianWLRACV
from tests.data.dask.arrays import lazy
from tests.helpers import fitted_matrix

both_losses = pytest.mark.parametrize("loss", ["poisson", "logistic"])
MEANS = {"poisson": np.exp, "logistic": expit}


def planted(loss, m=120, n=20, missing=0.1, seed=0):
    rng = np.random.default_rng(seed)
    size = 0.5 if loss == "poisson" else 1.2
    means = MEANS[loss](
        size * rng.normal(size=(m, 2)) @ rng.normal(size=(2, n)) + rng.normal(size=n)
    )
    X = rng.poisson(means) if loss == "poisson" else rng.random((m, n)) < means
    return means, np.where(rng.random((m, n)) < missing, np.nan, X)


def deviances(loss, y, means):
    if loss == "poisson":
        return 2 * (xlogy(y, y / means) - y + means)
    return 2 * (xlogy(y, y / means) + xlogy(1 - y, (1 - y) / (1 - means)))


def fitted_means(model):
    return MEANS[model.loss](fitted_matrix(model))


def model_of(loss, rank=2, **parameters):
    return RiemannianWLRA(rank, loss=loss, **{"lam": 0.02, "random_state": 0} | parameters)


@both_losses
@pytest.mark.parametrize("missing", [0.0, 0.3, 0.93])
@pytest.mark.filterwarnings("ignore:X falls into 2 blocks")
def test_the_fit_is_a_minimum_of_the_literal_objective(loss, missing):
    _, X = planted(loss, 40, 30, missing)
    seen, W = ~np.isnan(X), np.random.default_rng(1).uniform(0.5, 2, X.shape)
    y, relative = np.nan_to_num(X), W * seen / W[seen].mean()

    def objective(flat):
        Z, V = np.split(flat.reshape(-1, 2), [40])
        means = MEANS[loss](np.clip(Z @ V.T, -30, 30))
        residuals = relative * (means - y)
        value = np.sum(relative * deviances(loss, y, means)) + flat @ flat
        return value, 2 * (np.vstack([residuals @ V, residuals.T @ Z]).ravel() + flat)

    model = model_of(loss, lam=1.0, penalty="nuclear", center=None, tol=1e-9).fit(X, weights=W)
    roots = np.sqrt(np.maximum(model.singular_values_, 1e-300))
    flat = np.vstack([model.embedding_ / roots, model.components_.T * roots]).ravel()
    ours, nearby = objective(flat)[0], np.random.default_rng(0).normal(flat, 0.1)
    assert ours <= minimize(objective, nearby, jac=True, method="L-BFGS-B").fun * (1 + 1e-6)
    assert_allclose(model.objective_ * seen.sum(), ours, rtol=1e-6)


def test_a_row_of_counts_is_a_poisson_regression_on_the_components():
    _, X = planted("poisson", missing=0)
    model = model_of("poisson").fit(X[1:])
    exposures = np.exp(model.mean_)
    glm = PoissonRegressor(alpha=0.02 / exposures.sum(), fit_intercept=False, tol=1e-12)
    glm.fit(model.components_.T, X[0] / exposures, sample_weight=exposures)
    assert_allclose(model.transform(X[:1])[0], glm.coef_, rtol=1e-5)


def test_a_row_of_answers_is_a_logistic_regression_on_the_components():
    _, X = planted("logistic", missing=0)
    model = model_of("logistic", center=None).fit(X[1:].astype(bool))
    glm = LogisticRegression(C=1 / 0.02, fit_intercept=False, tol=1e-12)
    glm.fit(model.components_.T, X[0])
    assert_allclose(model.transform(X[:1])[0], glm.coef_[0], rtol=1e-5)


@pytest.mark.parametrize("seed", [1, 3])
def test_a_faint_signal_gets_nearly_the_best_lam(seed):
    rng = np.random.default_rng(seed)
    rates = np.exp(0.2 * np.outer(rng.normal(size=600), rng.normal(size=200)))
    X = rng.poisson(rates)
    default, *others = (
        deviances("poisson", rates, fitted_means(model_of("poisson", 1, lam=lam).fit(X))).mean()
        for lam in ("auto", *np.geomspace(0.02, 0.5, 6))
    )
    assert default < 1.03 * min(others)


def test_a_fit_that_goes_on_from_a_trial_meets_its_tol():
    _, X = planted("logistic")
    model = model_of("logistic", 3, lam="auto").fit(X)
    reached, tol = model.objective_, model.tol
    model.set_params(lam=model.lam_, warm_start=True, tol=1e-9).fit(X)
    assert reached <= model.objective_ * (1 + tol)


def test_batches_make_headway_among_rare_columns():
    rng = np.random.default_rng(0)
    signal = 0.4 * rng.normal(size=(1500, 5)) @ rng.normal(size=(5, 600))
    X = rng.poisson(np.exp(signal + rng.normal(-3, 1.5, 600)))
    model = model_of("poisson", 5, lam=0.005).fit(X)
    assert model.history_["objective"][1] < 1.05 * model.objective_


def test_shares_with_trials_are_repeated_answers():
    _, X = planted("logistic", missing=0)
    model, trials = model_of("logistic", center=None).fit(X), np.arange(1.0, 21)
    successes = np.random.default_rng(0).binomial(trials.astype(int), 0.4)
    glm = LogisticRegression(C=1 / 0.02, fit_intercept=False, tol=1e-12)
    counts = np.append(successes, trials - successes)
    glm.fit(np.tile(model.components_.T, (2, 1)), np.repeat([1, 0], 20), sample_weight=counts)
    scores = model.transform([successes / trials], weights=trials[None])
    assert_allclose(scores[0], glm.coef_[0], rtol=1e-5)


@both_losses
@pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
def test_the_default_fit_predicts_the_means_far_better_than_the_columns_do(loss, penalty):
    means, X = planted(loss, 200, 40)
    model, gaps = model_of(loss, lam="auto", penalty=penalty).fit(X), np.isnan(X)
    ours, plain = (deviances(loss, means, p) for p in (fitted_means(model), np.nanmean(X, axis=0)))
    assert ours[gaps].mean() < 0.35 * plain[gaps].mean()


@both_losses
def test_cross_validation_finds_the_rank(loss):
    _, X = planted(loss, 200, 40)
    assert RiemannianWLRACV([1, 2, 4], loss=loss, random_state=0).fit(X).n_components_ == 2


def test_a_grid_search_finds_the_rank_by_the_score():
    _, X = planted("poisson")
    search = GridSearchCV(model_of("poisson"), {"n_components": [1, 2, 6]}, cv=3).fit(X)
    assert search.best_params_ == {"n_components": 2}


def test_row_offsets_are_the_logarithms_of_the_depths():
    means, _ = planted("poisson", n=60)
    rng = np.random.default_rng(1)
    depths = rng.normal(1, 1, len(means))
    model = model_of("poisson", center="both").fit(rng.poisson(means * np.exp(depths)[:, None]))
    assert np.corrcoef(model.row_offsets_, depths)[0, 1] > 0.97


@both_losses
def test_residuals_are_those_of_solving_the_row_without_the_entry(loss):
    _, X = planted(loss, n=40, missing=0)
    model = model_of(loss).fit(X)
    left_out = np.diagonal(model.reconstruct(np.where(np.eye(40), np.nan, X[0])))
    expected = np.sign(X[0] - left_out) * np.sqrt(deviances(loss, X[0], left_out))
    assert_allclose(model.residuals(X[:1])[0], expected, atol=0.03)
    assert_allclose(model.score(X[:1]), -np.mean(expected**2), rtol=0.02)


def test_the_score_of_separable_answers_is_that_of_solving_each_row_again():
    rng = np.random.default_rng(1)
    X = 1.0 * (rng.normal(size=(150, 2)) @ rng.normal(size=(2, 16)) > 0)
    model = RiemannianWLRA(2, loss="logistic", lam=1e-4, random_state=0).fit(X)
    left_out = [model.reconstruct(np.where(np.arange(16) == j, np.nan, X))[:, j] for j in range(16)]
    assert_allclose(model.score(X), -2 * log_loss(X.T.ravel(), np.ravel(left_out)), rtol=0.05)


@both_losses
def test_every_method_gives_the_same_means(loss):
    _, X = planted(loss)
    model = pickle.loads(pickle.dumps(model_of(loss, center="both").fit(X)))
    means = fitted_means(model)
    assert_allclose(model.predict_entries(*np.indices(X.shape)), means)
    assert_allclose(model.reconstruct(X), means, rtol=1e-6)
    assert_allclose(model.inverse_transform(model.transform(X)), means, rtol=1e-6)
    columns, scores = model.recommend(np.arange(len(X)), n=1)
    some = columns[:, 0] >= 0
    assert_allclose(scores[some, 0], means[some, columns[some, 0]], rtol=1e-6)
    assert_allclose(model.chi2_, np.nansum(deviances(loss, X, means)), rtol=1e-6)


@pytest.mark.parametrize("lam", [0.02, pytest.param("auto", marks=pytest.mark.thorough)])
def test_absent_counts_are_zeros(lam):
    X = np.random.default_rng(0).poisson(planted("poisson", 600, 300)[0] / 10)
    dense, sparse = (model_of("poisson", lam=lam).fit(each) for each in (X, csr_array(X)))
    assert_allclose(fitted_means(sparse), fitted_means(dense), rtol=0.05)


def test_sparse_counts_are_not_made_dense():
    X = random_array((6000, 2000), density=0.01, format="csr", rng=0).ceil()
    tracemalloc.start()
    with pytest.warns(UserWarning, match="converge"):
        model_of("poisson", max_iter=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 2000 * 8 / 4


@both_losses
def test_dask_gives_the_same_fit(loss):
    _, X = planted(loss)
    model = model_of(loss, tol=1e-8).fit(lazy(X, 50))
    expected = model_of(loss, tol=1e-8).fit(X).reconstruct(X)
    assert_allclose(np.asarray(model.reconstruct(lazy(X, 50))), expected, rtol=5e-3)


def hard_cases():
    parties = np.add.outer(np.arange(30) % 2, np.arange(8) % 2) % 2.0
    unanimous = np.column_stack([planted("logistic", 30, 6)[1], np.ones(30), np.zeros(30)])
    empty, million = planted("poisson", 30, 8)[1], np.zeros((30, 8))
    empty[0], empty[1], empty[:, 0], empty[:, 1] = np.nan, 0, 0, np.nan
    million[0, 0], million[1:9, 1:4] = 1e6, 1
    return {
        "separable": ("logistic", parties),
        "unanimous": ("logistic", unanimous),
        "all yes": ("logistic", np.ones((10, 4))),
        "empty": ("poisson", empty),
        "million": ("poisson", million),
        "all zero": ("poisson", np.zeros((10, 4))),
    }


@pytest.mark.parametrize("case", hard_cases())
@pytest.mark.parametrize("options", [{}, {"center": "both", "penalty": "nuclear"}])
def test_a_fit_never_diverges(case, options):
    loss, X = hard_cases()[case]
    model = model_of(loss, lam="auto", **options).fit(X)
    means, seen = fitted_means(model), ~np.isnan(X)
    assert model.converged_
    assert np.all((means >= 0) & (means <= 2 * max(np.nanmax(X), 1)))
    plain = (np.nansum(X, axis=0) + 0.5) / (seen.sum(axis=0) + 1)
    assert model.chi2_ <= np.nansum(deviances(loss, X, plain))
    assert np.isfinite(model.residuals(X)[seen]).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", ["separable", "million"])
@pytest.mark.parametrize("seed", range(3))
def test_no_penalty_leaves_the_means_finite_and_right(case, seed):
    loss, X = hard_cases()[case]
    X = np.random.default_rng(seed).permutation(X, axis=1)
    assert_allclose(fitted_means(model_of(loss, lam=0, max_iter=60).fit(X)), X, 1e-3, 0.05)


@pytest.mark.parametrize(
    ("loss", "value"), [("poisson", -1), ("poisson", 1e30), ("logistic", -1), ("logistic", 2)]
)
def test_impossible_values_are_refused_by_column(loss, value):
    _, X = planted(loss)
    model, message = (
        model_of(loss).fit(X),
        f'loss="{loss}" needs .* has {re.escape(str(value))} in column 3',
    )
    before, X[5, 3] = model.components_, value
    for method in (model.fit, model.transform, model.score):
        with pytest.raises(ValueError, match=message):
            method(X)
    assert_array_equal(model.components_, before)


@pytest.mark.parametrize(
    "setting", [{"scale": "std"}, {"polish": "gauss-newton"}, {"solver": "entrywise"}]
)
def test_settings_for_least_squares_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        model_of("poisson", **setting).fit(np.ones((5, 4)))
    assert not hasattr(model_of("poisson"), "partial_fit")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.sampled_from([np.float32, np.float64]))
def test_swapping_yes_and_no_or_scaling_the_weights_changes_only_what_it_must(seed, unit, dtype):
    X = planted("logistic", 40, 10, seed=seed)[1].astype(dtype)
    model = model_of("logistic", 1, lam=0.05, tol=1e-7)
    first = fitted_means(model.fit(X))
    assert_allclose(
        1 - fitted_means(model.fit(1 - X, weights=np.full(X.shape, unit))), first, 0, 0.01
    )


@both_losses
@pytest.mark.parametrize("base", [1e-2, 1e-4, 1e-7])
def test_rare_events_in_many_trials_are_fitted_as_well_as_common_ones(loss, base):
    rng = np.random.default_rng(0)
    rates = base * np.exp(0.5 * rng.normal(size=(90, 2)) @ rng.normal(size=(2, 16))) / 4
    trials = np.full(rates.shape, round(80 / base))
    X = rng.binomial(trials, rates) / trials
    model = model_of(loss, lam="auto").fit(X, weights=trials)
    assert np.median(np.abs(np.log(fitted_means(model) / rates))) < 0.1  # the shares have 0.15


@pytest.mark.parametrize("flip", [False, True])
def test_the_offsets_prior_yields_to_many_trials(flip):
    rare = np.tile([1e-6, 1e-5, 1e-4, 1e-3], (30, 1))
    means = fitted_means(model_of("logistic", 1, lam="auto").fit(1 - rare if flip else rare))
    assert_allclose(1 - means if flip else means, rare, rtol=0.02)


@pytest.mark.parametrize("seed", [17, 19])
def test_short_new_rows_get_bounded_rates_after_a_fit_to_long_ones(seed):
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(size=(101, 3)) @ rng.normal(size=(3, 37)) / 2 + 2)
    new = np.where(rng.random(rates.shape) < 0.2, rng.poisson(rates), np.nan)
    model = RiemannianWLRA(3, loss="poisson", random_state=0).fit(rng.poisson(rates))
    assert model.reconstruct(new).max() < 100 * rates.max()
    assert model.lam_ > 0.5 / model.explained_variance_[0]


def counts_with_a_block_of_zeros():
    """The last three columns have a component to themselves, which the others hardly see."""
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(4, 1, (200, 1)) + rng.normal(0, 0.3, (200, 12)))
    rates[:8, -3:] = 0
    return rng.poisson(rates).astype(float)


@pytest.mark.parametrize("form", [np.asarray, lambda X: lazy(X, 50)])
def test_the_rates_in_gaps_stay_near_the_greatest_counts(form):
    X = counts_with_a_block_of_zeros()
    new = np.where(np.arange(12) < 9, X, np.nan)
    model = RiemannianWLRA(2, loss="poisson", random_state=0).fit(X)
    free = RiemannianWLRA(2, loss="poisson", lam=model.lam_, random_state=0).fit(X)
    assert free.reconstruct(new).max() > 10 * X.max()
    assert np.all(np.asarray(model.reconstruct(form(new))) < 1.5 * X.max())
    # Rows that are far larger in their entries are so in their gaps too.
    deep = 100 * np.median(X[8:], axis=0, keepdims=True)
    deep[0, 0] = np.nan
    assert model.reconstruct(deep)[0, 0] > 3 * X.max()


def test_a_deep_row_may_have_its_markers_in_gaps():
    rng = np.random.default_rng(0)
    profiles = 0.3 * np.exp(rng.normal(size=(3, 40)))
    counts = rng.poisson(profiles[rng.integers(3, size=300)])
    model = RiemannianWLRA(2, loss="poisson", center="both", random_state=0).fit(counts)
    free = RiemannianWLRA(2, loss="poisson", center="both", lam=model.lam_, random_state=0)
    deep = np.where(profiles > np.median(profiles), np.nan, 300 * profiles)
    assert_allclose(model.reconstruct(deep), free.fit(counts).reconstruct(deep), rtol=0.05)


def test_no_training_row_meets_a_ceiling():
    X = counts_with_a_block_of_zeros()
    X[X[:, 0] > np.median(X[:, 0]), 1] = np.nan
    model = RiemannianWLRA(2, loss="poisson", random_state=0).fit(X)
    assert_allclose(model.transform(X), model.embedding_, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, csr_array, lambda X: lazy(X, 50)])
@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_components_that_are_sorted_by_gain_keep_their_scores(loss, form):
    """A large component in rare or light columns explains less than a small one in the others."""
    rng, is_faint = np.random.default_rng(0), np.arange(20) < 10
    depths, large, small = rng.normal(size=(3, 200, 1)) * [[[0.3]], [[1.0]], [[0.4]]]
    X = depths + np.where(is_faint, large, small) * (-1) ** np.arange(20)
    weights = np.where(is_faint, 0.02, 1.0) * np.ones(X.shape)
    if loss == "poisson":
        X, weights = rng.poisson(np.exp(X + np.where(is_faint, 0, 4))) * 1.0, None
    model = RiemannianWLRA(2, loss=loss, center="both", lam=1e-3, random_state=0)
    scores = np.asarray(model.fit_transform(form(X), weights=weights))
    assert model.singular_values_[0] < model.singular_values_[1]
    assert_allclose(scores, model.transform(X, weights=weights), atol=1e-6)
    assert_allclose(np.linalg.norm(scores[:, :2], axis=0), model.singular_values_)
    losses = [RiemannianWLRA(1, loss=loss, center="both", lam=1e30).fit(X, weights=weights).chi2_]
    for kept in ([0, 0, 1], [1, 0, 1], [1, 1, 1]):
        fitted = model.inverse_transform(scores * kept)
        terms = deviances(loss, X, fitted) if weights is None else weights * (X - fitted) ** 2
        losses.append(terms.sum())
    losses[:2] = [min(losses[:2])]  # the better of the two sets of offsets
    assert_allclose(model.explained_variance_ratio_, -np.diff(losses) / losses[0], rtol=1e-3)


@pytest.mark.parametrize("seed", [0, 2])
def test_spare_components_do_not_stop_the_search_on_large_complete_counts(seed):
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(size=(200, 2)) @ rng.normal(size=(2, 20)) / 2 + 6)
    counts = rng.poisson(rates[:150]).astype(float)
    fitted = RiemannianWLRA(4, loss="poisson", random_state=0).fit(counts).reconstruct(counts)
    assert np.std(np.log(fitted / rates[:150])) < np.std(np.log((counts + 0.5) / rates[:150]))


def test_the_depths_of_rows_with_few_counts_are_not_overfitted():
    rng = np.random.default_rng(0)
    depths = 0.7 * rng.normal(size=300)
    counts = rng.poisson(0.2 * np.exp(depths[:, None]), (300, 6))
    model = RiemannianWLRA(1, loss="poisson", center="both", random_state=0).fit(counts)
    assert np.std(model.row_offsets_ - depths) < 0.85 * depths.std()


@pytest.mark.parametrize("depth", [0.2, 5])
def test_new_rows_of_another_depth_keep_their_totals(depth):
    rng = np.random.default_rng(0)
    rates = 3 * np.exp(0.3 * rng.normal(size=(200, 2)) @ rng.normal(size=(2, 30)))
    model = RiemannianWLRA(2, loss="poisson", center="both", random_state=0).fit(rng.poisson(rates))
    counts = rng.poisson(depth * rates)
    assert model.reconstruct(counts).sum() == pytest.approx(counts.sum(), rel=0.1)


@pytest.mark.parametrize("n", [6, 30])
def test_shares_of_many_trials_are_fitted_as_closely_as_they_are_known(n):
    rng, trials = np.random.default_rng(0), 100_000
    odds = rng.normal(size=(200, 2)) @ rng.normal(size=(2, n)) + 1.4 * rng.normal(size=(200, 1))
    chances = 1 / (1 + np.exp(-odds))
    shares = rng.binomial(trials, chances) / trials
    model = RiemannianWLRA(2, loss="logistic", center="both", random_state=0)
    assert model.fit(shares, weights=np.full((1, n), trials)).converged_
    fitted = model.predict_entries(*np.indices(shares.shape))
    assert np.std(fitted - chances) < np.std(shares - chances)


@pytest.mark.parametrize(("loss", "flipped"), [("poisson", 0), ("logistic", 0), ("logistic", 1)])
def test_rare_events_are_predicted_as_well_as_by_the_columns_rates(loss, flipped):
    rng = np.random.default_rng(0)
    events = 1.0 * (rng.random((100, 600)) < 0.5 / np.arange(1, 601) ** 0.7)
    gaps = rng.random(events.shape) < 0.2
    X = np.where(gaps, np.nan, events)
    model = RiemannianWLRA(1, loss=loss, random_state=0).fit(abs(flipped - X))
    found = abs(flipped - model.predict_entries(*np.nonzero(gaps)))
    plain = ((np.nansum(X, axis=0) + 0.5) / (np.sum(~gaps, axis=0) + 1))[np.nonzero(gaps)[1]]
    ours, theirs = (np.sum(rates - events[gaps] * np.log(rates)) for rates in (found, plain))
    assert ours < 1.04 * theirs
