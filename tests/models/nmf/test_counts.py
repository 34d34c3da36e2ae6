"""`WeightedNMF(loss="poisson")`, beside scikit-learn, SciPy and the conditions for a minimum."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import kl_div
from sklearn.decomposition import NMF
from sklearn.metrics import mean_poisson_deviance

from skwlra import WeightedNMF, WLRAImputer
from skwlra._backend.count_rows import count_sums
from skwlra._backend.gaussians import pack
from skwlra._backend.kernels.simd import padded
from skwlra._data.input import read_entries
from skwlra._data.scaling import make_scaling
from skwlra._data.zero_filled import ZeroFilledSource
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, fitted_matrix
from tests.models.nmf.test_gaps import gaps_like
from verification.benchmarks.suites.sources import matched
from verification.benchmarks.suites.topics import generated_text

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def topics(rank=3, **parameters):
    usual = {"loss": "poisson", "n_init": 1, "tol": 1e-4, "random_state": 0}
    return WeightedNMF(rank, **usual | parameters)


def deviance(X, rates, weights=1.0):
    return 2 * np.nansum(weights * kl_div(X, rates))


RNG = np.random.default_rng(0)
PROFILES = RNG.gamma(0.5, 4, (3, 16))
RATES = RNG.gamma(0.7, 1, (120, 3)) @ PROFILES
FULL = RNG.poisson(RATES).astype(float)
WEIGHTS = RNG.uniform(0.3, 3, FULL.shape)
HOLED = np.where(gaps_like("few", FULL.shape), np.nan, FULL)
TEXT = generated_text(300, 600, 4, 60, 0)


@pytest.fixture(scope="module")
def complete():
    return topics(tol=1e-8).fit(FULL)


@pytest.fixture(scope="module")
def text():
    return topics(4).fit(TEXT)


def test_text_ends_below_scikit_learns_divergence_as_it_measures_that(text):
    peer = NMF(4, beta_loss="kullback-leibler", solver="mu", random_state=0).fit(TEXT)
    assert text.chi2_ < peer.reconstruction_err_**2
    rates = np.maximum(fitted_matrix(text), 1e-300)
    mean = mean_poisson_deviance(TEXT.toarray().ravel(), rates.ravel())
    assert_allclose([text.objective_, text.chi2_ / rates.size], mean, rtol=1e-6)
    assert np.all(np.diff(text.history_["objective"]) <= 0)
    assert text.lam_ == 0


@pytest.mark.parametrize("lam", [0, 2.0])
@pytest.mark.parametrize(("X", "weights"), [(FULL, None), (HOLED, WEIGHTS)], ids=["plain", "holed"])
def test_the_fit_meets_the_conditions_of_karush_kuhn_and_tucker(X, weights, lam):
    model = topics(lam=lam, tol=1e-12).fit(X, weights=weights)
    G, F, seen = model.embedding_, model.components_, ~np.isnan(X)
    W = seen * (1.0 if weights is None else weights / weights[seen].mean())
    scales = np.sqrt(np.linalg.norm(F, axis=1) / np.linalg.norm(G, axis=0))  # of least penalty
    G, F = G * scales, F / scales[:, None]
    slopes = W * (1 - np.nan_to_num(X) / np.maximum(G @ F, 1e-300))
    for own, other, slope, mass in ((G, F.T, slopes, W), (F.T, G, slopes.T, W.T)):
        gradient = (slope @ other + lam * own) / (mass @ other)
        assert gradient.min() > -1e-4
        assert np.abs(gradient * own).max() < 1e-4 * own.max()
    penalty = lam * (np.sum(G**2) + np.sum(F**2))
    assert_allclose(model.objective_, (deviance(X, G @ F, W) + penalty) / seen.sum(), rtol=1e-7)
    assert_allclose(model.chi2_, deviance(X, G @ F, 1.0 if weights is None else weights))


def test_new_rows_are_at_scipys_minimum():
    model = topics(lam=0).fit(FULL[20:], weights=WEIGHTS[20:])
    F, found = model.components_, model.transform(HOLED[:8], weights=WEIGHTS[:8])
    for row, weights, scores in zip(HOLED, WEIGHTS, found, strict=False):
        best = minimize(
            lambda z, row=row, weights=weights: deviance(row, z @ F, weights),
            np.ones(3),
            bounds=[(1e-12, None)] * 3,
            tol=1e-14,
        )
        assert deviance(row, scores @ F, weights) <= best.fun + 1e-9
        assert_allclose(scores, best.x, atol=1e-4)


def test_the_planted_profiles_are_found_and_lie_in_their_intervals():
    rng = np.random.default_rng(2)  # each source is absent from some rows, or none is unique
    X = rng.poisson(rng.gamma(2, 0.5, (120, 3)) * (rng.random((120, 3)) < 0.5) @ PROFILES)
    model = topics().fit(X)
    order, cosines = matched(model.components_, PROFILES)
    assert cosines.min() > 0.99
    resamples = model.bootstrap(X, n_resamples=12)
    assert_array_equal(resamples.found_share, 1)
    shapes = resamples.components[:, order]
    shapes, true = (each / each.sum(axis=-1, keepdims=True) for each in (shapes, PROFILES))
    assert np.mean(np.abs(shapes.mean(axis=0) - true) < 3 * shapes.std(axis=0) + 1e-3) > 0.85


def test_sparse_rows_are_bootstrapped(text):
    assert text.bootstrap(TEXT, n_resamples=2).found.all()


@pytest.mark.parametrize(("kind", "rank"), [("most", 6), ("runs", 6), ("band", 3), ("forms", 3)])
@pytest.mark.filterwarnings("ignore:X falls into 2 blocks")
def test_gaps_of_any_shape_beat_column_means(kind, rank):
    gaps = gaps_like(kind, FULL.shape)
    X = np.where(gaps, np.nan, FULL)
    fills, means = fitted_matrix(topics(rank).fit(X)), np.nanmean(X, axis=0)
    assert deviance(FULL, fills, gaps) < deviance(FULL, means, gaps)


@pytest.mark.parametrize("trained_with_gaps", [True, False])
def test_gaps_in_pure_noise_are_filled_as_well_as_by_the_means(trained_with_gaps):
    full = np.random.default_rng(1).poisson(RATES.mean(axis=0), (240, 16)).astype(float)
    X = np.where(gaps := gaps_like("runs", full.shape), np.nan, full)
    training = (X if trained_with_gaps else full)[:120]
    fills, means = topics().fit(training).reconstruct(X[120:]), np.nanmean(training, axis=0)
    # Two standard errors of a mean of 960 squares are 9%, and those of a paired difference less.
    assert deviance(full[120:], fills, gaps[120:]) < 1.05 * deviance(full[120:], means, gaps[120:])


@pytest.mark.parametrize("case", ["table", "text"])
def test_residuals_are_those_of_each_row_without_the_entry(case, complete, text):
    model, rows = (complete, HOLED[:10]) if case == "table" else (text, TEXT[:1].toarray())
    at = np.nonzero(~np.isnan(rows))
    without = rows[at[0]]
    without[np.arange(len(without)), at[1]] = np.nan
    rates, values = model.reconstruct(without)[np.arange(len(without)), at[1]], rows[at]
    rates = np.maximum(rates, np.minimum(values, 0.5 / model.n_samples_seen_))
    expected = np.sign(values - rates) * np.sqrt(2 * kl_div(values, rates))
    # A rate may be 1% off, which moves a residual by that share of the rate's root.
    errors = np.abs(model.residuals(rows)[at] - expected)
    assert np.all(errors <= 0.01 * (np.sqrt(rates) + np.abs(expected)) + 1e-3)
    assert_allclose(model.score(rows), -np.mean(expected**2), rtol=1e-2)


def test_the_score_prefers_the_true_rank():
    scores = [topics(rank).fit(FULL[:80]).score(FULL[80:]) for rank in (1, 2, 3, 8)]
    assert np.argmax(scores) == 2


def test_a_word_never_seen_changes_no_contribution_and_has_a_finite_residual(text):
    word, rows = np.flatnonzero(TEXT.sum(axis=0) == 0)[0], TEXT[:3].toarray()
    before, rows[:, word] = text.transform(rows), 5
    assert_allclose(text.transform(sparse.csr_array(rows)), before, atol=1e-9)
    assert_allclose(text.residuals(rows)[:, word], np.sqrt(2 * kl_div(5, 0.5 / 300)))


def test_a_count_of_a_million_beside_empty_rows_and_columns():
    X = TEXT[:80, :200].toarray()
    X[0], X[:, 0], X[1], X[1, 150] = 0, 0, 0, 1e6
    model = topics(5).fit(sparse.csr_array(X))
    rates = fitted_matrix(model)
    assert not rates[0].any()
    assert not rates[:, 0].any()
    assert_allclose(rates.sum(axis=1), X.sum(axis=1), rtol=1e-6)
    assert model.chi2_ < deviance(X[2:], np.outer(X[2:].sum(1), X[2:].sum(0)) / X[2:].sum())
    assert np.isfinite(model.score(X))


@unconverged
@pytest.mark.filterwarnings("ignore:X falls into")
@pytest.mark.usefixtures("on_twins")
@settings(max_examples=25, deadline=None)
@given(
    X=arrays(float, (6, 5), elements=st.sampled_from([0, 0, 1, 3, 1e-6, 1e6, np.nan])),
    rank=st.integers(1, 4),
    lam=st.sampled_from(["auto", 0, 1.0, 1e9]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_counts_give_finite_answers(X, rank, lam, dtype):
    X[0, 0] = np.nan_to_num(X[0, 0])
    X = X.astype(dtype)
    model = topics(rank, lam=lam, max_iter=12).fit(X)
    for numbers in (model.components_, model.embedding_, model.reconstruct(X[:, ::-1])):
        assert np.all(np.isfinite(numbers) & (numbers >= 0))
    assert np.isfinite([model.chi2_, model.lam_, model.score(X[:, ::-1])]).all()


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_units_of_the_counts_and_weights_change_nothing_else(unit):
    plain = topics().fit(HOLED, weights=WEIGHTS)
    scaled = topics().fit(HOLED * unit, weights=WEIGHTS * 7)
    assert_close(scaled.components_ / unit, plain.components_, 1e-5)
    scores = scaled.score(HOLED * unit, weights=WEIGHTS * 7), plain.score(HOLED, weights=WEIGHTS)
    assert_allclose(scores[0] / unit, scores[1], rtol=1e-5)


def test_sparse_and_dense_and_threads_agree(text):
    assert_close(topics(4).fit(TEXT.toarray()).components_, text.components_, 1e-6)
    assert_array_equal(topics(4, n_jobs=2).fit(TEXT).components_, text.components_)


def test_absent_cells_may_be_missing():
    counts = np.where(FULL > 0, FULL, np.nan)
    found = topics(absent="missing").fit(sparse.csr_array(FULL)).components_
    assert_allclose(found, topics().fit(counts).components_)


@unconverged
def test_a_sparse_fit_never_fills_in_its_zeros(monkeypatch):
    X = generated_text(4000, 5000, 3, 10, 0)
    topics(lam=0, max_iter=2).fit(TEXT)
    monkeypatch.delattr(ZeroFilledSource, "_part")
    tracemalloc.start()
    topics(lam=0, max_iter=3).fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 5000  # a byte for each cell


@pytest.mark.parametrize("X", [FULL, HOLED], ids=["complete", "holed"])
def test_dask_reaches_the_same_minimum(X):
    local, chunked = topics(lam=0, tol=1e-7).fit(X), lazy(X, (60, -1))
    model = topics(lam=0, tol=1e-7).fit(chunked)
    assert_allclose(model.chi2_, local.chi2_, rtol=1e-5)
    assert_allclose(np.asarray(local.transform(chunked)), local.embedding_, atol=1e-9)
    assert_allclose(local.score(chunked), local.score(X))


@pytest.mark.thorough
def test_dask_chooses_the_same_weight_for_the_gaps():
    assert_allclose(topics().fit(lazy(HOLED, (60, -1))).lam_, topics().fit(HOLED).lam_, rtol=0.05)


def test_a_pickle_names_only_the_estimator_and_keeps_its_answers(complete):
    stored = pickle.dumps(complete)
    assert stored.count(b"skwlra") == 1
    assert_array_equal(pickle.loads(stored).residuals(HOLED), complete.residuals(HOLED))


@pytest.mark.parametrize("rank", [1, 5, 11])
def test_the_sums_over_counts_are_those_of_their_formulas(on_twins, rank):
    rng, entries = np.random.default_rng(0), read_entries(HOLED, WEIGHTS)
    V, Z, rows = rng.random((16, rank)), rng.random((3, rank)), np.array([5, 0, 7])
    arguments = entries, rows, make_scaling(0.0, 1.0, np.full(16, entries.weight_unit))
    sums = partial(count_sums, *arguments, padded(V, V.dtype), Z)
    values, rates = np.nan_to_num(HOLED[rows]), Z @ V.T
    ratios, found = WEIGHTS[rows] * values / rates, sums("logs", "slopes", "grams")
    assert_allclose(found.logs, np.sum(WEIGHTS[rows] * (kl_div(values, rates) - rates), axis=1))
    assert_allclose([found.slopes, sums("slopes").slopes], [ratios @ V] * 2)
    assert_allclose(found.grams, pack(np.einsum("ij,ja,jb->iab", ratios / rates, V, V)))
    assert_allclose(sums("columns").columns, ratios.T @ Z)


def test_negative_values_are_refused(complete):
    for method in (topics().fit, complete.transform, complete.score):
        with pytest.raises(ValueError, match='loss="poisson" needs counts'):
            method(FULL - 1)


def test_it_serves_the_imputer():
    gaps, fills = np.isnan(HOLED), WLRAImputer(topics()).fit_transform(HOLED)
    assert np.abs(fills - FULL)[gaps].mean() < np.abs(FULL.mean(axis=0) - FULL)[gaps].mean() / 1.5


@pytest.mark.parametrize("unit", [1, 0.1])
def test_error_bars_hold_in_rows_of_a_few_counts(unit):
    rng = np.random.default_rng(0)
    rates = 0.2 * rng.gamma(0.5, size=(1000, 3)) @ rng.gamma(0.4, size=(3, 25))
    X = unit * rng.poisson(rates)
    model = WeightedNMF(3, loss="poisson", random_state=0).fit(X)
    scores, stds = model.transform(X, return_std=True)
    truth = unit * rates @ np.linalg.pinv(model.components_)
    assert 0.86 < np.mean(np.abs(scores - truth) < 1.645 * stds) < 0.96


def test_rounding_precise_values_does_not_make_counts_of_them():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.uniform(5, 9, (200, 2)) @ rng.uniform(1, 9, (2, 12)), 1.0)
    X[:, 0] = 1
    precise, rounded = (
        WeightedNMF(2, loss="poisson", random_state=0).fit(x).transform(x, return_std=True)[1]
        for x in (X, X.round())
    )
    assert np.median(rounded) == pytest.approx(np.median(precise), rel=0.2)
