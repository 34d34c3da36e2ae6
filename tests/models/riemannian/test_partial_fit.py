import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from skwlra._base.warnings import MissingWeightsWarning
from skwlra.datasets import make_weighted_low_rank
from skwlra.model_selection import EntrySplitter
from tests.helpers import (
    assert_close,
    each_center,
    each_dtype,
    each_scale,
    planted,
    to_sparse,
    wlra,
)
from tests.inputs import DEGENERATE

ARRAYS = ("components_", "singular_values_", "mean_", "scale_", "explained_variance_ratio_")


def stream(model, X, weights=None, *, size=200, passes=1):
    for first in list(range(0, X.shape[0], size)) * passes:
        rows = slice(first, first + size)
        model.partial_fit(X[rows], weights=None if weights is None else weights[rows])
    return model


def restored(model, X, weights=None):
    return model.inverse_transform(model.transform(X, weights=weights))


def error_over_batch_fit(X, weights, rank, *, size=200, passes=3, **options):
    split = next(EntrySplitter(random_state=0).split(X, weights=weights))
    X, weights, options = split.X_train, split.weights_train, {"lam": "auto"} | options
    streamed = stream(wlra(rank, **options), X, weights, size=size, passes=passes)
    batch = wlra(rank, **options).fit(X, weights=weights)
    return split.rmse(restored(streamed, X, weights)) / split.rmse(restored(batch, X, weights))


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def assert_same_model(first, second):
    for name in (*ARRAYS, "lam_", "objective_", "n_samples_seen_"):
        assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "rank", "noise", "missing"),
    [((1000, 30), 3, 0.3, 0.2), ((1000, 60), 6, 0.01, 0.5), ((2000, 400), 5, 0.1, 0.88)],
)
def test_three_passes_come_near_a_batch_fit(shape, rank, noise, missing):
    options = {"noise": noise, "missing": missing, "sparse": True, "random_state": 0}
    data = make_weighted_low_rank(*shape, rank, **options)
    assert error_over_batch_fit(data.X, data.weights, rank) < 1.03


def test_three_passes_come_near_a_batch_fit_of_digits():
    assert error_over_batch_fit(load_digits().data, None, 8) < 1.03


@pytest.mark.sampled
@each_center
@each_scale
def test_every_centre_and_scale_comes_near_a_batch_fit(center, scale):
    X, W = planted((800, 20), 3, noise=0.5)
    X += np.random.default_rng(1).normal(size=(800, 1)) * (center == "both")
    # With "both", the offsets' shrinkage is that of the first batch, which costs a little more.
    most = 1.05 if center == "both" else 1.03
    assert error_over_batch_fit(X, W, 3, center=center, scale=scale, lam=0.003) < most


@pytest.mark.parametrize("seed", range(3))
def test_rows_sorted_by_cluster_come_near_a_batch_fit(seed):
    X, W = planted((1200, 30), 2, noise=0.5)
    X += np.repeat(np.random.default_rng(seed).normal(0, 3, (3, 30)), 400, axis=0)
    assert error_over_batch_fit(X, W, 4, lam=0.003) < 1.03


@pytest.mark.parametrize("lam", [0, 0.003])
@each_center
def test_columns_first_seen_late_are_learnt(lam, center):
    X, W = planted((2000, 20), noise=0.5)
    X[:1000, :3] = np.nan
    X[:, 0] += 5 * (center is not None)
    assert error_over_batch_fit(X, W, 2 + (center is None), passes=1, lam=lam, center=center) < 1.05


def test_small_batches_of_very_sparse_rows_come_near_a_batch_fit():
    data = make_weighted_low_rank(1500, 100, 2, missing=0.92, random_state=0)
    assert error_over_batch_fit(data.X, data.weights, 2, size=100, passes=1) < 1.1


def test_early_rows_are_refitted_as_fit_would_and_then_let_go():
    X, W = planted((200, 12))
    model = stream(wlra(tol=1e-10), X[:50], W[:50], size=10)
    assert len(model._state["early_rows"]["indptr"]) == 51
    # 20 entries for each of 12 × 3 unknowns
    enough = 10 * int(np.searchsorted(np.isfinite(X).sum(axis=1).cumsum(), 720) // 10 + 1)
    stream(model, X[50:enough], W[50:enough], size=10)
    assert model._state["early_rows"] is None
    whole = wlra(tol=1e-10).fit(X[:enough], weights=W[:enough])
    assert_close(model.components_, whole.components_, 1e-4)


def test_single_rows_improve_on_the_first_batch():
    X, W = planted((1000, 12), noise=0.5)
    model = wlra(lam=0.003).partial_fit(X[:8], weights=W[:8])
    best = wlra(lam=0.003).fit(X[:300], weights=W[:300]).score(X[300:], weights=W[300:])
    assert model.score(X[300:], weights=W[300:]) < 1.3 * best
    stream(model, X[8:300], W[8:300], size=1)
    assert model.score(X[300:], weights=W[300:]) > 1.15 * best
    assert model.n_samples_seen_ == 300


def test_an_outlier_row_does_not_end_the_learning():
    X = planted((4000, 12), noise=0.5)[0]
    clean = stream(wlra(lam=0.003), X, size=100)
    X[150] = 1e4 * np.random.default_rng(1).normal(size=12)
    with pytest.warns(UserWarning, match="wild value"):
        model = stream(wlra(lam=0.003), X, size=100)
    assert model.history_["learning_rate"][0] > clean.history_["learning_rate"][0] / 2
    # The loss is squared, so the row claims a component, as it does in a batch fit.
    assert model.score(X[200:]) > 1.1 * wlra(lam=0.003).fit(X).score(X[200:])


def test_without_a_penalty_one_pass_is_close_to_pca():
    X = planted((4000, 12), 3, missing=0, noise=0.5)[0]
    model, pca = stream(wlra(3, lam=0), X), PCA(3).fit(X)
    assert_close(model.components_, pca.components_, 0.02)
    assert_allclose(model.mean_, pca.mean_, atol=2 * X.std(axis=0).max() / len(X) ** 0.5)
    for name in ("singular_values_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(model, name), getattr(pca, name), rtol=0.02)


def test_the_state_is_plain_and_does_not_grow():
    def assert_plain(value):
        if isinstance(value, dict):
            for item in value.values():
                assert_plain(item)
        elif isinstance(value, np.ndarray | np.generic):
            assert value.dtype != object
            assert value.size <= 2 * 12
        else:
            assert value is None or type(value) in (bool, int, float, str)

    X, W = planted((3000, 12))
    model = stream(wlra(center="both"), X[:400], W[:400])
    size = len(pickle.dumps(model))
    stream(model, X, W, size=1000)
    assert len(pickle.dumps(model)) <= size + 8  # counts take more digits
    assert_plain(vars(model))
    assert model.n_samples_seen_ == 3400
    assert model.lambda_ == 0.05 / (np.isfinite(X).sum() + np.isfinite(X[:400]).sum())


@each_center
def test_a_pickle_goes_on_to_the_same_result(center):
    X, W = planted((800, 12))
    paused = copy_of(stream(wlra(center=center), X[:400], W[:400]))
    assert_same_model(stream(paused, X[400:], W[400:]), stream(wlra(center=center), X, W))


def test_it_goes_on_from_a_fit_and_a_fit_starts_afresh():
    X, W = planted((2000, 12), noise=0.5)
    model = wlra(lam="auto", scale="std").fit(X[:30], weights=W[:30])
    fitted = copy_of(model)
    stream(model, X[30:1000], W[30:1000])
    assert (model.lam_, model.n_samples_seen_) == (fitted.lam_, 1000)
    whole = wlra(scale="std").fit(X[:1000], weights=W[:1000])
    assert_allclose(model.scale_, whole.scale_, rtol=0.05)
    assert model.score(X[1000:], weights=W[1000:]) > fitted.score(X[1000:], weights=W[1000:])
    assert_same_model(model.fit(X[:30], weights=W[:30]), fitted)
    assert model.embedding_.shape == (30, 2)


def test_sparse_batches_give_the_same_result():
    X, W = planted((600, 12))
    X[::5, 0] = 0
    assert_same_model(stream(wlra(), to_sparse(X).tocsr(), W), stream(wlra(), X, W))


@each_scale
@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1e100), ("f8", 1e-100), ("f4", 1e15)])
def test_units_and_precision_do_not_matter(scale, dtype, unit):
    X, W = planted((600, 12))
    expected = restored(stream(wlra(scale=scale), X, W), X, W)
    X, W = (X * unit).astype(dtype), (W / unit).astype(dtype)
    model = stream(wlra(scale=scale), X, W)
    assert all(getattr(model, name).dtype == dtype for name in ARRAYS)
    assert_close(restored(model, X, W) / unit, expected, 1e-3 if dtype == "f4" else 1e-9)


def test_the_first_batch_sets_the_precision():
    X = planted()[0]
    assert wlra().partial_fit(X.astype(np.float32)).partial_fit(X).components_.dtype == np.float32


def test_weights_compare_across_batches():
    (X, W), (other, _) = planted((200, 12)), planted((200, 12), seed=1)
    model = wlra().partial_fit(X, weights=W)
    faint = copy_of(model).partial_fit(other, weights=1e-8 * W)
    full = copy_of(model).partial_fit(other, weights=W)
    before = restored(model, X, W)
    assert_close(restored(faint, X, W), before, 1e-3)
    assert np.std(restored(full, X, W) - before) > 0.1
    with pytest.warns(MissingWeightsWarning):
        model.partial_fit(X)


def test_an_empty_batch_changes_nothing():
    X = planted()[0]
    model = stream(wlra(), X, size=20)
    before = copy_of(model)
    model.partial_fit(X * np.nan).partial_fit(X, weights=np.zeros_like(X))
    assert_same_model(model, before)


@pytest.mark.sampled
@each_dtype
@each_center
@pytest.mark.parametrize("lam", [0, 0.1, 1e300])
def test_degenerate_batches_never_give_a_nan(dtype, center, lam):
    X = planted((12, 5), missing=0.1)[0]
    names = ("gaps", "zeros", "constant", "one entry", "excess rank")
    odd = [DEGENERATE[name](X.copy())[0] for name in names]
    for first in odd:
        model = wlra(lam=lam, center=center)
        for batch in (first, first, X, *odd, X[:1]):
            model.partial_fit(batch.astype(dtype))
            assert all(np.isfinite(getattr(model, name)).all() for name in ARRAYS)
            assert np.isfinite([model.objective_, model.gradient_norm_]).all()
        assert_close(model.components_ @ model.components_.T, np.eye(2), 1e-5)


def test_feature_names_are_kept_and_checked():
    X = pd.DataFrame(planted()[0]).add_prefix("x")
    model = stream(wlra(), X, size=20)
    assert list(model.feature_names_in_) == list(X)
    with pytest.raises(ValueError, match="feature names should match"):
        model.partial_fit(X.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("change", "spoil", "message"),
    [
        ({}, lambda X: X[:, 1:], "expecting 12 features"),
        ({}, lambda X: X[:0], "0 sample"),
        ({}, lambda X: X * np.inf, "inf"),
        ({}, lambda X: X * 1e200, "units of the first batch"),
        ({"n_components": 3}, np.array, "n_components=2, but n_components is now 3"),
        ({"center": None}, np.array, "center is now None"),
        ({"lam": 1}, np.array, "lam=0.05, but lam is now 1"),
    ],
)
def test_an_error_leaves_the_model_as_it_was(change, spoil, message):
    X = planted()[0]
    model = stream(wlra(), X, size=20)
    before = copy_of(model)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).partial_fit(spoil(X))
    assert_same_model(model.set_params(**before.get_params()).partial_fit(X), before.partial_fit(X))


@pytest.mark.parametrize("options", [{"penalty": "nuclear"}, {"solver": "entrywise"}], ids=str)
def test_it_is_hidden_for_settings_that_it_does_not_serve(options):
    assert not hasattr(wlra(**options), "partial_fit")
    assert wlra(**options).get_metadata_routing().consumes("fit", ["weights"])


@pytest.mark.parametrize("fitted", [False, True])
def test_what_needs_the_rows_says_so(fitted):
    X = planted()[0]
    model = (wlra().fit(X) if fitted else wlra()).partial_fit(X)
    assert not hasattr(model, "row_offsets_")
    with pytest.raises(AttributeError, match="partial_fit keeps none"):
        _ = model.embedding_
    with pytest.raises(ValueError, match="partial_fit keeps none"):
        model.predict_entries([0], [0])


@pytest.mark.parametrize("scale", ["std", "weights"])
def test_columns_that_start_late_in_another_unit_are_scaled(scale):
    rng, units = np.random.default_rng(0), np.where(np.arange(20) < 4, 100, 1)
    truth = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 20)) + 10
    X, hidden = rng.normal(truth, 0.3) * units, rng.random(truth.shape) < 0.1
    X[hidden] = X[:400, :4] = np.nan
    weights = np.broadcast_to(1 / units**2, X.shape) if scale == "weights" else None
    models = stream(wlra(3, lam="auto", scale=scale), X, weights), wlra(3, lam="auto", scale=scale)
    models[1].fit(X, weights=weights)
    streamed, whole = ((m.reconstruct(X, weights=weights) / units - truth)[hidden] for m in models)
    assert streamed.std() < 1.5 * whole.std()


def _signal_with_gaps(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 20)) / np.sqrt(3)
    return signal, rng.normal(10, 5, 20), rng.normal(0, 0.3, signal.shape), rng.random(signal.shape)


@pytest.mark.parametrize("seed", range(2))
def test_a_stream_that_begins_with_noise_alone_catches_up_with_a_fit(seed):
    signal, means, noise, chances = _signal_with_gaps(seed)
    signal[:200] = 0
    X = np.where(chances < 0.1, np.nan, signal + means + noise)
    models = stream(wlra(3, lam="auto"), X, size=100), wlra(3, lam="auto").fit(X)
    streamed, whole = ((m.reconstruct(X) - signal - means - noise)[chances < 0.1] for m in models)
    assert streamed.std() < 1.1 * whole.std()
    assert stream(wlra(3, lam=1.0), X, size=100).lam_ == 1.0


def test_louder_noise_alone_does_not_lower_lam():
    signal, means, noise, chances = _signal_with_gaps(0)
    noise[300:] *= 3
    X = np.where(chances < 0.1, np.nan, signal + means + noise)
    model = stream(wlra(3, lam="auto"), X[:300], size=100)
    first = model.lam_
    assert stream(model, X[300:], size=100).lam_ == first


@pytest.mark.parametrize("scale", [None, "std"])
def test_a_column_that_starts_late_far_from_the_others_takes_no_component(scale):
    signal, means, noise, chances = _signal_with_gaps(0)
    means[:4] += 1000
    X = np.where(chances < 0.1, np.nan, signal + means + noise)
    X[:300, :4] = np.nan
    model = stream(wlra(3, lam="auto", scale=scale), X, size=100)
    assert (model.reconstruct(X) - signal - means)[chances < 0.1].std() < 0.3


def test_row_offsets_leave_no_constant_component():
    signal, means, noise, chances = _signal_with_gaps(0)
    levels = np.random.default_rng(1).normal(0, 10, (len(signal), 1))
    X = np.where(chances < 0.3, np.nan, signal + means + noise + levels)
    streamed = stream(wlra(3, lam="auto", center="both"), X, size=50)
    whole = wlra(3, lam="auto", center="both").fit(X)
    assert np.linalg.svd(streamed.components_ @ whole.components_.T)[1].min() > 0.95


def test_the_variances_of_a_stream_are_those_of_its_scores():
    X = np.random.default_rng(0).permutation(load_digits().data)
    model = stream(wlra(8, lam="auto", whiten=True), X, size=30)
    assert_allclose(model.transform(X).var(axis=0), 1, atol=0.1)


def test_a_stream_of_sorted_rows_ends_at_their_mean():
    signal, means, noise, _ = _signal_with_gaps(0)
    X = (signal + means + noise)[np.argsort(signal[:, 0])]
    model, pca = stream(wlra(3, lam="auto"), X, size=100), PCA(3).fit(X)
    assert np.abs(pca.transform([model.mean_]) / pca.explained_variance_**0.5).max() < 0.2
    assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_, atol=0.03)


@pytest.mark.parametrize("options", [{"loss": "student"}, {"center": "both"}], ids=str)
def test_columns_that_start_late_are_learnt_like_the_rest(options):
    signal, means, noise, chances = _signal_with_gaps(1)
    X = np.where(chances < 0.2, np.nan, signal + 4 * means + noise)
    X[:1000, :4] = np.nan
    if "loss" in options:
        X[1050, 0] = 9999
    model = stream(wlra(3, lam="auto", **options), X, size=100)
    assert np.sqrt(np.mean((model.reconstruct(X[2000:]) - (signal + 4 * means)[2000:]) ** 2)) < 0.2


def test_standard_deviations_follow_all_rows():
    X = np.random.default_rng(0).permutation(load_digits().data)  # some pixels are rarely on
    model = stream(wlra(3, lam="auto", scale="std"), X, size=100)
    varies = X[:100].any(axis=0)
    assert_allclose(model.scale_[varies], X.std(axis=0)[varies], rtol=0.05)
    assert np.abs(model.components_).max() < 0.4  # no rare pixel takes a component


@pytest.mark.parametrize("n_early", [3, 5])
def test_late_columns_inform_the_fills_of_rows_with_gaps(n_early):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(5300, 3)) @ rng.normal(size=(3, 20)), 0.3)
    X, new = X[:5000], X[5000:]
    X[:2000, n_early:], gaps = np.nan, rng.random(new.shape) < 0.2
    ours, whole = (
        np.std((model.reconstruct(np.where(gaps, np.nan, new)) - new)[gaps])
        for model in (stream(wlra(3, lam="auto"), X), wlra(3, lam="auto").fit(X))
    )
    assert ours < 1.1 * whole


def hidden_error(model, rows):
    gaps = np.random.default_rng(1).random(rows.shape) < 0.2
    errors = (model.reconstruct(np.where(gaps, np.nan, rows)) - rows) / rows.std(axis=0)
    return np.sqrt(np.mean(errors[gaps] ** 2))


def test_an_automatic_lam_rises_after_early_rows_without_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 6))
    X[800:] = rng.normal(X[800:], 1.5)
    holed = np.where(rng.random(X.shape) < 0.2, np.nan, X)[:3500]
    model = stream(wlra(3, lam="auto"), holed, size=100)
    assert hidden_error(model, X[3500:]) < 1.1 * hidden_error(
        wlra(3, lam="auto").fit(holed), X[3500:]
    )


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_deviations_follow_a_trend(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(4000, 2)) @ rng.normal(size=(2, 7)), 0.3)
    X[:, 0] = np.arange(4000)
    model = stream(wlra(3, lam="auto", scale="std", loss=loss), X, size=100)
    assert_allclose(model.scale_, X.std(axis=0), rtol=0.25)


def test_outliers_do_not_pass_for_the_noise_of_a_robust_stream():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(4500, 3)) @ rng.normal(size=(3, 12)), 0.3)
    dirty = np.where(rng.random(X.shape) < 0.03, 999, X)
    ours, clean = (
        hidden_error(stream(wlra(3, lam="auto", loss="huber"), rows[:4000], size=100), X[4000:])
        for rows in (dirty, X)
    )
    assert ours < 1.1 * clean


@pytest.mark.parametrize("center", ["columns", "both"])
def test_gaps_that_come_after_complete_rows_get_a_lam(center):
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(600, 3)) @ rng.normal(size=(3, 6)), 0.7)
    gaps = rng.random((300, 6)) < 0.4
    later = np.where(gaps, np.nan, X[300:])
    model = wlra(3, lam="auto", center=center).fit(X[:300])
    before = np.std((model.reconstruct(later) - X[300:])[gaps])
    for batch in np.split(later, 10):
        model.partial_fit(batch)
    assert model.lam_ > 0
    assert np.std((model.reconstruct(later) - X[300:])[gaps]) < 1.1 * before


def test_row_offsets_recover_from_a_quiet_start():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 12)) + 2 * rng.normal(size=(2000, 1))
    gaps = rng.random(truth.shape) < 0.4
    X = np.where(gaps, np.nan, rng.normal(truth, 0.3))
    model = wlra(2, lam="auto", center="both").partial_fit(0.01 * rng.normal(truth[:200], 0.3))
    for batch in np.split(X, 40):
        model.partial_fit(batch)
    assert np.std((model.reconstruct(X) - truth)[gaps]) < 0.7
