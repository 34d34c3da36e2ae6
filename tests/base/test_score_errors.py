"""`transform(return_std=True)`."""

from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WeightsFromColumns,
)

rng = np.random.default_rng(0)
SIGMA = 0.05 * 4 ** rng.random((400, 12))
SIGNAL = rng.gamma(4, size=(400, 2)) @ np.kron([[1, 0.5, 0], [0, 0.5, 1]], [1, 2, 1, 2])
X, W = rng.normal(SIGNAL, SIGMA), SIGMA**-2
MODELS = {
    "riemannian": RiemannianWLRA(2),
    "unpenalised": RiemannianWLRA(2, lam=0),
    "removed": RiemannianWLRA(3, penalty="nuclear", lam=8.0),
    "both": RiemannianWLRA(2, center="both", scale="std", whiten=True),
    "huber": RiemannianWLRA(2, loss="huber"),
    "cv": RiemannianWLRACV([2]),
    "bayesian": BayesianWLRA(2),
    "inactive": BayesianWLRA(4, center="both", loss="student"),
    "nmf": WeightedNMF(2, n_init=2),
}


@cache
def fitted(name):
    return clone(MODELS[name]).set_params(random_state=0).fit(X, weights=W)


def std_of(model, rows, weights=None):
    return model.transform(rows, weights=weights, return_std=True)[1]


@pytest.mark.parametrize("name", ["riemannian", "unpenalised", "huber", "bayesian", "nmf"])
def test_it_is_the_spread_over_repeated_measurements(name):
    rows = np.random.default_rng(1).normal(SIGNAL[1], SIGMA[1], (2000, 12))
    rows[:, ::3] = np.nan
    scores, std = fitted(name).transform(rows, weights=W[[1]], return_std=True)
    # The spread of 2000 is known to 1.6%, and a column's noise to 3.5%.
    assert_allclose(std.mean(axis=0), scores.std(axis=0), rtol=0.12)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=10, deadline=None)
@given(seed=st.integers(0, 2**31), share=st.floats(0, 1), decades=st.floats(0, 12))
def test_any_row_has_a_positive_error_of_its_own(name, seed, share, decades):
    rng, model = np.random.default_rng(seed), fitted(name)
    rows = np.where(rng.random((5, 12)) < share, np.nan, X[:5])
    weights = W[:5] * 10 ** rng.uniform(-decades, decades, rows.shape)
    scores, std = model.transform(rows, weights=weights, return_std=True)
    assert_array_equal(scores, model.transform(rows, weights=weights))
    assert std.shape == scores.shape
    assert np.all(np.isfinite(std) & (std > 0))
    assert_allclose(std_of(model, rows[2:3], weights[2:3]), std[2:3], rtol=1e-3)


@pytest.mark.parametrize("name", ["riemannian", "unpenalised", "bayesian", "nmf"])
def test_an_empty_row_gets_the_spread_of_all_rows(name):
    model = fitted(name)
    std = std_of(model, np.full((1, 12), np.nan), W[:1])
    assert_allclose(std[0], np.sqrt(np.mean(model.embedding_**2, axis=0)), rtol=0.03)


@pytest.mark.parametrize("name", ["riemannian", "unpenalised", "bayesian", "nmf"])
def test_it_holds_the_truth_for_rows_of_one_entry(name):
    model, rows = fitted(name), np.where(np.arange(400)[:, None] % 12 == np.arange(12), X, np.nan)
    scores, std = model.transform(rows, weights=W, return_std=True)
    truth = np.linalg.lstsq(model.components_.T, (SIGNAL - model.mean_).T)[0].T
    assert np.mean(np.abs(scores - truth) < 1.645 * std) > 0.86


def test_it_counts_what_a_penalty_takes_off():
    model = RiemannianWLRA(2, lam=0.3).fit(X)
    scores, std = model.transform(X, return_std=True)
    assert np.mean(np.abs(scores - (SIGNAL - model.mean_) @ model.components_.T) < 2 * std) > 0.9


def test_a_model_that_fits_every_entry_does_not_claim_to_be_exact():
    assert std_of(RiemannianWLRA(None).fit(X), X).min() > SIGMA.mean()


@pytest.mark.parametrize("model", [RiemannianWLRA(1), BayesianWLRA(), WeightedNMF(1)], ids=repr)
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_constant_data_has_positive_errors(model, value):
    rows = np.full((9, 4), value)
    std = std_of(clone(model).fit(rows), rows)
    assert np.all(np.isfinite(std) & (std > 0))


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
@pytest.mark.parametrize("kind", [RiemannianWLRA, BayesianWLRA])
def test_a_likelihood_gives_fishers_information(kind, loss):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(400, 2)) @ rng.normal(0, 0.5, (2, 20))
    means = np.exp(signal) if loss == "poisson" else expit(signal)
    values = (rng.poisson(50 * means) if loss == "poisson" else rng.binomial(50, means)) / 50
    weights = np.full((1, 20), 50.0)
    model = kind(2, loss=loss, random_state=0).fit(values, weights=weights)
    variances, V = 50 * means * (1 - means * (loss == "logistic")), model.components_
    expected = np.sqrt(np.einsum("iaa->ia", np.linalg.inv(V * variances[:, None] @ V.T)))
    assert np.median(std_of(model, values, weights) / expected) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("dispersion", [1e-6, 0.1, 0.3])
def test_counts_that_vary_more_than_poissons_get_wider_intervals(dispersion):
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(1500, 2)) @ rng.normal(0, 0.4, (2, 100)) + rng.normal(2, 0.7, 100)
    counts = rng.poisson(rng.gamma(1 / dispersion, dispersion * np.exp(logs)))
    model = RiemannianWLRA(2, loss="poisson", random_state=0).fit(counts[:500])
    scores, std = model.transform(counts[500:], return_std=True)
    errors = scores - (logs[500:] - model.mean_) @ model.components_.T
    assert np.mean(np.abs(errors) < 1.645 * std) == pytest.approx(0.9, abs=0.04)


def test_topics_have_the_errors_of_counts():
    rng = np.random.default_rng(0)
    counts = rng.poisson(5 * SIGNAL).astype(float)
    model = WeightedNMF(2, loss="poisson", n_init=2, random_state=0).fit(counts)
    scores, std = model.transform(rng.poisson(5 * SIGNAL[1], (2000, 12)), return_std=True)
    assert_allclose(std.mean(axis=0), scores.std(axis=0), rtol=0.12)
    assert_allclose(std_of(model, csr_array(counts)), std_of(model, counts), rtol=1e-6)
    # A row of zeros leaves each factor about one count, and an empty row leaves it open.
    zeros, empty = std_of(model, [[0.0] * 12, [np.nan] * 12])
    assert_allclose(zeros * model.components_.sum(axis=1), 1, rtol=0.5)
    assert np.all((empty > 0.5) & (empty < 2))


def test_an_outlier_is_worth_no_more_than_a_hole():
    wild, holed = X[:20].copy(), X[:20].copy()
    wild[:, 0], holed[:, 0] = 1e4, np.nan
    model = fitted("huber")
    assert np.all(std_of(model, wild, W[:20]) > 0.9 * std_of(model, holed, W[:20]))
    assert np.all(std_of(model, wild, W[:20]) < 2 * std_of(model, holed, W[:20]))


def test_whitening_divides_the_errors_too():
    model = RiemannianWLRA(2, center="both", random_state=0).fit(X)
    plain = model.transform(X, return_std=True)
    white = model.set_params(whiten=True).transform(X, return_std=True)
    assert_allclose(white[1] / plain[1], white[0] / plain[0])


@pytest.mark.parametrize("name", ["riemannian", "bayesian", "nmf"])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_does_not_matter(name, unit):
    model = clone(fitted(name)).fit(X * unit, weights=W / unit**2)
    found = std_of(model, X * unit, W / unit**2) / (1 if name == "nmf" else unit)
    assert_allclose(found, std_of(fitted(name), X, W), rtol=0.01)


@pytest.mark.parametrize("name", ["both", "bayesian", "nmf"])
def test_every_form_of_input_gives_the_same(name):
    model, expected = fitted(name), std_of(fitted(name), X, W)
    lazy = std_of(model, da.from_array(X, chunks=(150, 12)), W)
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), expected, rtol=1e-6)
    assert_allclose(std_of(model, csr_array(X), csr_array(W)), expected, rtol=1e-6)
    single = std_of(model, X.astype(np.float32), W)
    assert single.dtype == np.float32
    assert_allclose(single, expected, rtol=1e-3)


def test_absent_zeros_count_as_entries():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.exponential(0.1, (1500, 1)) * rng.random(200)).astype(float)
    model = RiemannianWLRA(1, absent="zero").fit(counts)
    assert_allclose(std_of(model, csr_array(counts)), std_of(model, counts), rtol=1e-6)


def test_a_stream_agrees_with_a_fit():
    model = RiemannianWLRA(2, random_state=0)
    for rows in np.split(np.arange(400), 4):
        model.partial_fit(X[rows], weights=W[rows])
    assert_allclose(std_of(model, X, W), std_of(fitted("riemannian"), X, W), rtol=0.2)


def test_both_results_are_frames():
    frame = pd.DataFrame(X, index=np.arange(400) + 7).add_prefix("x")
    model = RiemannianWLRA(2, center="both").set_output(transform="pandas").fit(frame)
    scores, std = model.transform(frame, return_std=True)
    assert std.index.equals(frame.index)
    assert std.columns.equals(scores.columns)
    wrapped = WeightsFromColumns(RiemannianWLRA(2)).set_output(transform="pandas")
    both = np.hstack([X, W])
    assert isinstance(wrapped.fit(both).transform(both, return_std=True)[1], pd.DataFrame)


def test_a_pipeline_can_ask_its_last_step():
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(fitted("riemannian")).set_transform_request(return_std=True)
        found = make_pipeline(model).fit(X, weights=W).transform(X, weights=W, return_std=True)
    assert_allclose(found[1], std_of(fitted("riemannian"), X, W))


def test_refusals():
    with pytest.raises(ValueError, match="ImplicitWLRA has no model of noise"):
        std_of(ImplicitWLRA(2, lam=1.0).fit(X > 8), X > 8)
    with pytest.raises(ValueError, match="return_std must be"):
        fitted("nmf").transform(X, weights=W, return_std="yes")
