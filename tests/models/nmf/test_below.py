"""Values below a detection limit, against Tobin's likelihood in SciPy."""

import pickle

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_ndtr
from scipy.stats import norm, truncnorm
from sklearn.model_selection import cross_val_score

from skwlra import WeightedNMF
from skwlra.plotting import plot_contributions, plot_profiles, plot_residuals

PROFILES = np.array([[4, 2, 1, 0, 0, 0.5, 1, 3], [0, 0, 1, 3, 2, 1, 0.5, 1]])


def table(rows=60, share=0.3, noise=0.2):
    """X, its weights, its mask and its signal."""
    rng = np.random.default_rng(0)
    signal = rng.exponential(size=(rows, 2)) @ PROFILES
    sigma = noise * rng.uniform(0.5, 1.5, signal.shape)
    values = rng.normal(signal, sigma)
    limits = np.quantile(values, share, axis=0)
    return np.maximum(values, limits), sigma**-2, values < limits, signal


def fitted(X, W, below, **options):
    model = WeightedNMF(2, **{"lam": 0, "n_init": 1, "random_state": 0} | options)
    return model.fit(X, weights=W, below=below)


def variance_of(model, W):
    """Of √w·r, in the user's weights."""
    return model._state["noise"] * model._state["unit"] ** 2 * W.mean()


def tobit(signal, X, W, below, variance):
    """The loss, and its gradient in the signal."""
    sigma = np.sqrt(variance / W)
    z = (X - signal) / sigma
    pulls = np.where(below, np.exp(norm.logpdf(z) - log_ndtr(z)), -z)
    return variance * np.where(below, -2 * log_ndtr(z), z**2).sum(), 2 * variance * pulls / sigma


def least(objective, start):
    bounds = [(0, None)] * len(start)
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-15)


@pytest.fixture(scope="module")
def model():
    return fitted(*table()[:3], tol=1e-11)


@pytest.fixture(scope="module")
def with_prior():
    model = fitted(*table()[:3], lam="auto")
    model._state["gap_prior"]["heaviest"] = None  # so that any weight is taken at its word
    return model


def test_scipy_finds_the_same_minimum_from_elsewhere(model):
    X, W, below, _ = table()
    variance = variance_of(model, W)

    def objective(unknowns):
        G, F = unknowns[:120].reshape(60, 2), unknowns[120:].reshape(2, 8)
        value, slopes = tobit(G @ F, X, W, below, variance)
        return value, np.append(slopes @ F.T, G.T @ slopes)

    found = objective(np.append(model.embedding_, model.components_))[0]
    assert found == pytest.approx(least(objective, np.append(np.ones(120), PROFILES)).fun, rel=1e-7)
    assert model.objective_ * X.size * W.mean() == pytest.approx(found, rel=1e-7)


def test_chi2_counts_what_is_expected_of_the_unseen_values(model):
    X, W, below, _ = table()
    signal, variance = model.embedding_ @ model.components_, variance_of(model, W)
    ends = ((X - signal) * np.sqrt(W / variance))[below]
    unseen = truncnorm.var(-np.inf, ends) + truncnorm.mean(-np.inf, ends) ** 2
    expected = np.sum((W * (X - signal) ** 2)[~below]) + variance * unseen.sum()
    assert model.chi2_ == pytest.approx(expected, rel=1e-6)
    assert model.reduced_chi2_ == pytest.approx(variance, rel=1e-4)
    assert variance == pytest.approx(1, abs=4 * np.sqrt(2 / (np.sum(~below) - 136)))


def expected_in_gaps(prior, values, weights, seen, below):
    """The conditional mean of a normal vector, whose signal widens in a large, light row."""
    means, loadings, noises, uncertainties, usual_weights, _, bounds = prior["model"].values()
    usual = noises / weights + uncertainties
    stds = np.sqrt(usual + np.sum(loadings**2, axis=1))
    ends = (-np.sqrt(noises / weights) - means) / stds, (values - means) / stds
    low, middle, high = (truncnorm.ppf(norm.cdf(z), *ends) for z in (-1, 0, 1))
    sites = np.maximum(4 / (high - low) ** 2 - 1, 1e-8)  # what each limit adds to the precision
    values = np.where(below, means + stds * middle * (1 + 1 / sites), values)
    own, usual = loadings[seen], (usual + below * stds**2 / sites)[seen]
    size = max(np.mean((values - means)[seen] ** 2 / (usual + np.sum(own**2, axis=1))), 1.0)
    noise = np.diag(usual)
    for _ in range(3):  # entries in conflict get more noise
        residuals = noise @ np.linalg.solve(own @ own.T + noise, (values - means)[seen])
        noise = np.diag(np.maximum(usual, residuals**2 / (size * bounds[seen])))
    deviations, precisions = (values - means)[seen], 1 / np.diag(noise)
    signal = precisions @ np.sum(own**2, axis=1)
    size = (4 + precisions @ deviations**2 - seen.sum()) / (4 + signal)
    width = max(min(size, np.exp(np.log(usual_weights / weights)[seen].mean())), 1.0)
    spare = max(seen.sum() - loadings.shape[1], 0)
    residuals = np.diag(usual) @ np.linalg.solve(own @ own.T + np.diag(usual), deviations)
    misfit = max(precisions @ residuals**2 / max(spare, 1), 1.0)
    width *= max(size / misfit / width, 1.0) ** (spare / (spare + 4))
    scores = width * own.T @ np.linalg.solve(width * own @ own.T + noise, deviations)
    return prior["means"] + loadings @ scores, max((4 + scores @ scores) / (4 + len(scores)), 1.0)


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([1e-2, 1, 1e4]), st.booleans())
def test_any_row_is_solved_as_by_scipy(model, with_prior, seed, weight, has_prior):
    model, rng = with_prior if has_prior else model, np.random.default_rng(seed)
    x, w = rng.exponential(3, 8), weight * rng.exponential(size=8)
    below, seen = rng.random(8) < rng.random(), (rng.random(8) < 0.7) | (np.arange(8) == 2)
    F, W, prior = model.components_, table()[1], model._state["gap_prior"]
    variance = variance_of(model, W)
    means, pulls = np.zeros((2, 8))
    if has_prior:
        unit, pulls = model._state["unit"], prior["weights"] * W.mean() * ~seen
        level = np.exp(np.log(w / W.mean() / prior["model"]["usual_weights"])[seen].mean())
        means, width = expected_in_gaps(prior, x / unit, w / W.mean(), seen, below)
        means, pulls = unit * means, pulls * max(level, prior["least_factor"] / width)

    def objective(g):
        value, slopes = tobit(g @ F[:, seen], x[seen], w[seen], below[seen], variance)
        gaps = g @ F - means
        return value + pulls @ gaps**2, F[:, seen] @ slopes + 2 * F @ (pulls * gaps)

    found = model.transform([x], weights=[w * seen], below=[below])[0]
    assert objective(found)[0] <= least(objective, found + 0.1).fun * (1 + 1e-9) + 1e-9


@pytest.mark.parametrize("noise", [0.2, 0.01])
def test_it_beats_half_the_limit_in_rows_with_enough_values(noise):
    X, W, below, signal = table(rows=100, noise=noise)
    models = fitted(X, W, below), fitted(np.where(below, X / 2, X), W, None)
    # In other rows, a factor that shows in no measured value gets a contribution of zero.
    cells = below & (np.sum(~below, axis=1) >= 4)[:, None]
    errors = [np.linalg.norm((m.embedding_ @ m.components_ - signal)[cells]) for m in models]
    assert errors[0] < errors[1]
    assert models[0].reduced_chi2_ < 1.5 < models[1].reduced_chi2_


@pytest.mark.parametrize("name", ["model", "with_prior"])
def test_score_predicts_each_value_from_the_rest_of_its_row(name, request, monkeypatch):
    # A large row's prior keeps its width without an entry, so none is widened here.
    monkeypatch.setattr("skwlra._backend.factor_model._FREEDOM", 1e30)
    model, (X, W, below) = request.getfixturevalue(name), (each[:12] for each in table()[:3])
    errors = np.empty(X.shape)
    for column in range(8):
        rest = W * (np.arange(8) != column)
        errors[:, column] = (X - model.reconstruct(X, weights=rest, below=below))[:, column]
    expected = -np.average(errors[~below] ** 2, weights=W[~below])
    assert model.score(X, weights=W, below=below) == pytest.approx(expected, rel=1e-6)
    residuals = model.residuals(X, weights=W, below=below)
    assert_array_equal(np.sign(residuals), np.where(below, np.nan, np.sign(errors)))


def test_units_and_formats_change_nothing(model):
    X, W, below, _ = table()
    expected = model.embedding_ @ model.components_
    for unit, arguments in [
        (1e-6, (X * 1e-6, W * 7, below)),
        (1, (X.astype(np.float32), W, below)),
        (1, (csr_array(X), W, csr_array(below))),
    ]:
        other = fitted(*arguments, tol=1e-11)
        assert_allclose(other.embedding_ @ other.components_ / unit, expected, atol=2e-3)
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.transform(X, weights=W, below=below), model.embedding_, atol=1e-9)


def test_a_limit_far_above_the_data_is_a_gap():
    X, W, _, _ = table(share=0)
    below = np.random.default_rng(1).random(X.shape) < 0.1
    models = fitted(np.where(below, 1e4, X), W, below), fitted(X, W * ~below, None)
    assert_allclose(*(m.embedding_ @ m.components_ for m in models), atol=0.05)


def test_a_mask_that_marks_nothing_changes_nothing():
    X, W, below, _ = table()
    assert_allclose(*(fitted(X, W, mask).components_ for mask in (below & False, None)), atol=1e-9)


def test_with_gaps_known_profiles_and_the_bootstrap():
    X, W, below, _ = table()
    W = W * (np.random.default_rng(1).random(X.shape) < 0.9)
    known = [PROFILES[0], [0, 0, 1] + [np.nan] * 5]
    model = WeightedNMF(2, n_init=1, random_state=0)
    model.fit(X, weights=W, below=below, known_components=known)
    assert_allclose(model.components_, PROFILES, atol=0.25)
    result = model.bootstrap(X, weights=W, below=below, n_resamples=3)
    assert_allclose(result.components.mean(axis=0), PROFILES, atol=0.25)


def test_the_mask_is_routed_and_missed(model):
    X, W, below, _ = table()
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = WeightedNMF(2, lam=0, n_init=1, random_state=0)
        scores = cross_val_score(estimator, X, cv=2, params={"weights": W, "below": below})
    half = fitted(X[30:], W[30:], below[30:])
    assert scores[0] == half.score(X[:30], weights=W[:30], below=below[:30])
    with pytest.warns(UserWarning, match="fitted with limits"):
        model.transform(X, weights=W)


def test_bad_input_is_refused(model):
    X, W, below, _ = table()
    for arguments, message in [
        ((np.where(below, np.nan, X), W, below), "Put the limit there"),
        ((X, W, X), "must be a boolean mask"),
        ((X, W, below[:5]), "shape"),
        ((X, W, below | True), "marks every entry"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted(*arguments)
    with pytest.raises(TypeError, match="takes no above"):
        model.transform(X, weights=W, above=below)


@pytest.mark.parametrize("loss", ["student", "poisson"])
def test_other_losses_refuse_limits(loss):
    X, _, below, _ = table(rows=20)
    with pytest.raises(ValueError, match='below needs loss="squared"'):
        fitted(X, None, below, loss=loss)
    with pytest.raises(ValueError, match='below needs loss="squared"'):
        fitted(X, None, None, loss=loss).transform(X, below=below)


def test_data_without_noise_is_recovered():
    signal = table()[3]
    limits = np.quantile(signal, 0.2, axis=0)
    below = signal < limits
    model = fitted(np.maximum(signal, limits), None, below)
    rows = np.sum(~below, axis=1) >= 5
    assert_allclose((model.embedding_ @ model.components_)[rows], signal[rows], atol=0.02)


def test_a_column_that_is_never_detected_stays_below_its_limit():
    X, W, below, _ = table()
    X[:, 5], below[:, 5] = 0.1, True
    model = fitted(X, W, below, lam="auto")
    assert model.reconstruct(X, weights=W, below=below)[:, 5].max() < 0.1


def test_dask_gives_the_same_rows(model):
    da = pytest.importorskip("dask.array")
    X, W, below, _ = table()
    lazy = [da.from_array(each, chunks=(30, 8)) for each in (X, W, below)]
    scores = model.transform(lazy[0], weights=lazy[1], below=lazy[2])
    assert_allclose(np.asarray(scores), model.embedding_, atol=1e-9)


def test_the_plots_take_the_mask_and_know_the_profiles_units():
    plt = pytest.importorskip("matplotlib.pyplot")
    X, W, below, _ = table()
    heights = []
    for unit in (1, 1024):
        model = WeightedNMF(2, lam=0, n_init=1, random_state=0)
        model.fit(X, weights=W, below=below, known_components=PROFILES * [[unit], [1]])
        heights.append([bar.get_height() for bar in plot_profiles(model)[0].patches])
    assert_allclose(*heights)
    line = plot_contributions(model, X, weights=W, below=below)[0].lines[0]
    assert_allclose(line.get_ydata(), model.embedding_[:, 0])
    plot_residuals(model, X, weights=W, below=below)
    plt.close("all")


def test_standard_errors_hold_the_true_contributions():
    X, W, below, signal = table(rows=300)
    model = WeightedNMF(2, lam=0, n_init=1, random_state=0)
    model.fit(X, weights=W, below=below, known_components=PROFILES)
    scores, std = model.transform(X, weights=W, below=below, return_std=True)
    held = np.abs(scores - signal @ np.linalg.pinv(PROFILES)) < 1.645 * std
    assert 0.86 < held[below.any(axis=1)].mean() < 0.97


def test_a_limit_far_from_zero_informs_the_gaps_of_its_row():
    rng = np.random.default_rng(0)
    truth = rng.uniform(3, 7, (400, 2)) @ [[1, 0.2, 2, 3, 0, 1], [0, 1, 1, 0.3, 2, 2]]
    X, gaps = rng.normal(truth, 0.05), rng.random(truth.shape) < 0.3
    limits = np.quantile(X, 0.3, axis=0)
    below, X = (limits > X) & ~gaps, np.where(gaps, np.nan, np.maximum(X, limits))
    marked, unmarked = (
        WeightedNMF(2, n_init=1, random_state=0).fit(X, **marks).reconstruct(X, **marks) - truth
        for marks in ({"below": below}, {})
    )
    cells = gaps & below.any(axis=1, keepdims=True)
    assert np.linalg.norm(marked[cells]) < 0.8 * np.linalg.norm(unmarked[cells])
