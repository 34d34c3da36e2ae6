"""`absent`: sparse matrices whose absent cells are zeros, and those that do not say."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from sklearn.base import clone
from sklearn.decomposition import NMF, PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from skwlra import BayesianWLRA, RiemannianWLRA, RiemannianWLRACV, WeightedNMF, WLRAImputer
from skwlra._data import zero_filled
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, each_dtype


def counts(m=150, n=20, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(n, 0.15), 3) + 0.02 / n
    return rng.poisson(rng.dirichlet(np.full(3, 0.3), m) * [20, 12, 6] @ topics).astype(float)


X = counts()
RNG = np.random.default_rng(1)
WEIGHTS = {
    "cells": RNG.uniform(0.5, 2, X.shape) * (RNG.random(X.shape) < 0.9),
    "columns": RNG.uniform(0.5, 2, (1, 20)) * 1e30,
    "rows": RNG.uniform(0.5, 2, (150, 1)) * (np.arange(150)[:, None] >= 40),
    "sparse": csr_array(RNG.uniform(0.5, 2, X.shape) * (RNG.random(X.shape) < 0.7)),
}
MODELS = {
    "pca": RiemannianWLRA(3),
    "scaled": RiemannianWLRA(3, scale="std", whiten=True),
    "uncentred": RiemannianWLRA(3, center=None),
    "share": RiemannianWLRA(0.8),
    "full-rank": RiemannianWLRA(18),
    "ridge": RiemannianWLRA(3, lam=0.1, tol=1e-10),
    "nuclear": RiemannianWLRA(3, penalty="nuclear", lam=2.0, center="both", tol=1e-10),
    "huber": RiemannianWLRA(2, lam=0.1, loss="huber", tol=1e-8),
    "cv": RiemannianWLRACV([1, 3], lam=[0.01, 1.0], cv=2, tol=1e-10),
    "bayesian": BayesianWLRA(3),
    "nmf": WeightedNMF(3, n_init=2, tol=1e-10),
}
FAMILIES = RiemannianWLRA, RiemannianWLRACV, BayesianWLRA, WeightedNMF


def model(name, **parameters):
    return clone(MODELS[name]).set_params(**{"absent": "zero", "random_state": 0} | parameters)


def fitted_matrix(fitted, data=X):
    return fitted.predict_entries(*np.ix_(*map(range, data.shape)))


@pytest.fixture
def in_parts(monkeypatch):
    """So that these small matrices take the route of large ones."""
    monkeypatch.setattr(zero_filled, "_CELLS_PER_PART", 800)
    assert np.count_nonzero(X) < X.size / 2


@pytest.mark.usefixtures("in_parts")
@pytest.mark.filterwarnings("ignore:Most entries of X equal")
@pytest.mark.parametrize("name", MODELS)
def test_zeros_give_the_answers_of_the_dense_matrix(name):
    ours, dense, new = model(name).fit(csr_array(X)), model(name).fit(X), counts(seed=1)
    assert_close(fitted_matrix(ours), fitted_matrix(dense), 1e-3)
    for method in ("transform", "score", "score_samples", "residuals"):
        assert_close(getattr(ours, method)(csr_array(new)), getattr(ours, method)(new), 1e-8)
    for attribute in ("objective_", "explained_variance_ratio_", "chi2_", "elbo_"):
        if hasattr(dense, attribute):
            assert_close(getattr(ours, attribute), getattr(dense, attribute), 1e-3)


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize("shape", WEIGHTS)
def test_a_zero_has_the_weight_that_its_cell_would_have_in_the_dense_matrix(shape):
    weights = WEIGHTS[shape]
    ours, dense = (model("ridge").fit(data, weights=weights) for data in (csr_array(X), X))
    assert_close(fitted_matrix(ours), fitted_matrix(dense), 1e-4)
    assert_close(ours.transform(csr_array(X), weights=weights), ours.embedding_, 1e-8)


def test_weights_that_leave_out_every_zero_are_pointed_out():
    with pytest.warns(UserWarning, match='absent="zero" has no effect'):
        model("ridge").fit(csr_array(X), weights=csr_array(X))


@pytest.mark.usefixtures("in_parts")
def test_a_stored_nan_is_still_missing_and_lam_is_chosen_on_the_zeros_too():
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    ours, dense = (model("pca", n_components=1).fit(data) for data in (csr_array(holed), holed))
    assert ours.lam_ == pytest.approx(dense.lam_, rel=0.1)
    assert_close(fitted_matrix(ours), fitted_matrix(dense), 0.02)
    filled = WLRAImputer(model("ridge")).fit_transform(csr_array(holed))
    assert_array_equal(filled[X == 0][~np.isnan(holed[X == 0])], 0)
    assert_close(filled, WLRAImputer(model("ridge")).fit_transform(holed), 1e-4)


@pytest.mark.usefixtures("in_parts")
def test_a_bad_cell_is_named_by_its_row_in_the_whole_matrix():
    weights = np.ones_like(X)
    weights[140, np.argmin(X[140])] = -1
    with pytest.raises(ValueError, match=r"weights has -1\.0 at row 140"):
        model("pca").fit(csr_array(X), weights=weights)
    with pytest.raises(ValueError, match="no observed entry"):
        model("pca").fit(csr_array(X), weights=0 * weights)
    with pytest.raises(ValueError, match="absent must be one of"):
        model("pca", absent="zeros").fit(X)


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize(
    "data",
    [
        0 * X,
        np.eye(10)[np.arange(150) % 10],
        np.outer(X[:, 0] > 0, np.arange(20) % 2),
        X[:, :1] > 9,
    ],
    ids=["nothing", "equal-variances", "rank-one", "one-column"],
)
def test_degenerate_matrices_have_the_variances_of_pca(data):
    rank = min(3, data.shape[1])
    fitted = model("pca", n_components=rank).fit(csr_array(1.0 * data))
    expected = np.linalg.svd(data - data.mean(axis=0), compute_uv=False)[:rank]
    assert_allclose(fitted.singular_values_, expected, atol=1e-6)
    assert_allclose(fitted.components_ @ fitted.components_.T, np.eye(rank), atol=1e-9)


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_sparse_frames_and_dask_blocks_are_read_alike(fill):
    names = [f"word{j}" for j in range(20)]
    frame = pd.DataFrame(np.where(X == 0, fill, X), columns=names)
    frame = frame.astype(pd.SparseDtype(float, fill))
    ours, dense = model("pca").fit(frame), model("pca").fit(X)
    assert_close(ours.components_, dense.components_, 1e-8)
    assert list(ours.residuals(frame)) == names
    blocks = lazy(X, (75, 10)).map_blocks(csr_array)
    assert_close(dense.transform(blocks).compute(), dense.embedding_, 1e-8)


def test_a_fit_to_dask_blocks_fills_in_their_zeros():
    blocks = lazy(X, (75, 20)).map_blocks(csr_array)
    ours, dense = (model("ridge", max_iter=25, tol=1e-6).fit(data) for data in (blocks, X))
    assert ours.objective_ == pytest.approx(dense.objective_, rel=1e-4)
    with pytest.raises(ValueError, match="as indicators do"):
        RiemannianWLRA().fit(lazy(1.0 * (X > 0), (75, 20)).map_blocks(csr_array))


@pytest.mark.usefixtures("in_parts")
@pytest.mark.filterwarnings("ignore:This batch has a wild value")
def test_a_stream_reads_zeros():
    ours, dense = model("ridge"), model("ridge")
    for seed in range(3):
        ours.partial_fit(csr_array(counts(seed=seed)))
        dense.partial_fit(counts(seed=seed))
    assert_close(ours.components_, dense.components_, 1e-4)


@pytest.mark.parametrize("parts", [False, True])
def test_zeros_can_be_recommended(parts, request):
    if parts:
        request.getfixturevalue("in_parts")
    fitted = pickle.loads(pickle.dumps(model("pca").fit(csr_array(X))))
    expected = -np.sort(-np.where(X == 0, fitted_matrix(fitted), -np.inf))[:, :4]
    for rows in (np.arange(150), csr_array(X), X):
        assert_allclose(fitted.recommend(rows, 4)[1], expected, atol=1e-9)


@pytest.mark.usefixtures("in_parts")
def test_the_bootstrap_resamples_the_zeros_too():
    fitted = model("nmf", n_components=2, tol=1e-5, n_jobs=2).fit(X)
    ours, dense = (fitted.bootstrap(data, n_resamples=2).components for data in (csr_array(X), X))
    # They share their resamples, but not the noise from which the bias is estimated.
    assert_close(ours, dense, 0.2)
    assert_close(ours[0] - ours[1], dense[0] - dense[1], 0.2)


def huge(dtype=float):
    """Its four billion cells could be neither held nor visited."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(200_000), 2)
    columns = np.where(
        rng.random(len(rows)) < 0.6, rows % 7 // 3, rng.integers(20_000, size=len(rows))
    )
    return csr_array((np.ones(len(rows), dtype), (rows, columns)), (200_000, 20_000))


@each_dtype
def test_pca_of_a_huge_matrix_is_that_of_scikit_learn(dtype):
    data, ours = huge(dtype), model("pca", n_components=2)
    theirs = PCA(2, svd_solver="arpack", random_state=0).fit(huge())
    scores = ours.fit(data).transform(data)
    assert scores.dtype == dtype
    assert_close(scores, theirs.transform(huge()), 1e-5)
    assert_close(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, 1e-5)


def test_a_penalised_fit_of_a_huge_matrix_shrinks_the_singular_values():
    plain = model("pca", n_components=2).fit(huge())
    shrunk = model("ridge", n_components=2, tol=1e-8).fit(huge())
    assert_close(shrunk.singular_values_, plain.singular_values_ / 1.1, 1e-3)


def test_nmf_of_a_huge_matrix_is_as_close_as_that_of_scikit_learn():
    data, ours = huge(), model("nmf", n_init=1, tol=1e-4)
    scores = ours.fit(data).transform(data)
    components = ours.components_
    fit = np.vdot(scores.T @ scores, components @ components.T)
    error = np.sum(data.data**2) - 2 * np.vdot(data @ components.T, scores) + fit
    assert ours.chi2_ == pytest.approx(error, rel=1e-6)
    assert error <= 1.001 * NMF(3, random_state=0).fit(data).reconstruction_err_ ** 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_weighted_fit_never_holds_the_dense_matrix():
    data, weights = random_array((20_000, 200), density=0.002, random_state=0), np.ones((1, 200))
    weights[0, ::2] = 2
    fitted = RiemannianWLRA(
        1, lam=0.1, max_iter=2, batch_size=20_000, absent="zero", random_state=0
    )
    clone(fitted).fit(data.tocsr()[:2000], weights=weights)  # compiles
    tracemalloc.start()
    fitted.fit(data, weights=weights).transform(data, weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 200 / 2


SEEN = np.random.default_rng(2).random((80, 30)) < 0.2
INDICATORS = {
    "ones": 1.0 * SEEN,
    "scaled": SEEN / SEEN.std(axis=0),
    "tf-idf": TfidfTransformer().fit_transform(SEEN).toarray(),
    "shares": normalize(1.0 * SEEN, "l1").astype(np.float32),
    "beside-numbers": np.column_stack([SEEN, np.random.default_rng(0).normal(size=(80, 10))]),
    "identifiers": np.eye(40),
}


@pytest.mark.parametrize("kind", INDICATORS)
@pytest.mark.parametrize("family", [*FAMILIES, WLRAImputer])
def test_indicators_have_to_say_what_is_absent(family, kind):
    data = csr_array(INDICATORS[kind])
    with pytest.raises(ValueError, match=r'absent="zero".*absent="missing"'):
        family().fit(data, weights=np.ones((1, data.shape[1])))


def test_indicators_are_also_refused_as_frames_and_after_a_dense_fit():
    frame = pd.DataFrame(np.where(SEEN, 1.0, np.nan)).astype(pd.SparseDtype(float))
    with pytest.raises(ValueError, match="as indicators do"):
        RiemannianWLRA().fit(frame)
    with pytest.raises(ValueError, match="as indicators do"):
        RiemannianWLRA().fit(SEEN).transform(csr_array(SEEN))


@pytest.mark.filterwarnings("ignore:X falls into")
@pytest.mark.parametrize("stars", [[0.05, 0.05, 0.1, 0.2, 0.6], [0.15, 0.85]])
def test_ratings_with_a_long_tail_of_items_are_not_refused(stars):
    rng = np.random.default_rng(0)
    seen = rng.random((300, 600)) < np.minimum(0.5 / np.arange(1, 601), 0.3) + 0.003
    assert np.mean(seen.sum(axis=0) <= 2) > 0.5
    ratings = seen * (1.0 + rng.choice(len(stars), seen.shape, p=stars))
    fitted = RiemannianWLRA(1, lam=1.0, random_state=0).fit(csr_array(ratings))
    assert fitted.mean_.min() >= 0.9  # no zero was read
    assert np.isfinite(fitted.transform(csr_array(5.0 * seen))).all()


def test_the_imputer_says_where_absent_goes():
    with pytest.raises(ValueError, match=r'WLRAImputer\(BayesianWLRA\(absent="zero"\)\)'):
        WLRAImputer().fit(csr_array(SEEN))


def test_an_imputer_hands_a_subclass_its_holes_as_holes():
    class Own(RiemannianWLRA):
        def fit(self, X, y=None, *, weights=None):
            return super().fit(X, weights=weights)

    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    own, usual = (
        WLRAImputer(kind(2, lam=0.1, absent="zero", random_state=0)).fit(csr_array(holed))
        for kind in (Own, RiemannianWLRA)
    )
    assert_array_equal(own.transform(csr_array(holed)), usual.transform(holed))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore::skwlra.MissingWeightsWarning")
@pytest.mark.parametrize("name", ["format-1/riemannian", "format-2/nmf"])
def test_a_stored_model_goes_on_reading_absent_cells_as_missing(name):
    stored = pickle.loads((Path(__file__).parents[1] / f"stored/{name}.pickle").read_bytes())
    seen = SEEN[:, : stored.n_features_in_]
    assert_array_equal(
        stored.transform(csr_array(seen)), stored.transform(np.where(seen, 1, np.nan))
    )


def test_nmf_needs_to_be_told_unless_it_has_weights():
    with pytest.raises(ValueError, match=r'NMF would read zeros.*absent="zero"'):
        WeightedNMF().fit(csr_array(X))
    with pytest.raises(ValueError, match="absent"):
        model("nmf", absent=None).fit(X).transform(csr_array(X))
    data, weights = np.where(X > 0, X, np.nan), np.ones((1, 20))
    quick = model("nmf", absent=None, n_components=1, lam=0.1, tol=1e-4)
    fits = (clone(quick).fit(each, weights=weights) for each in (csr_array(X), data))
    assert_array_equal(*(each.components_ for each in fits))
