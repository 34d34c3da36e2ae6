"""Odd, extreme and bad input to `BayesianWLRA`, and its memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array, random_array

from skwlra._models.bayes import memory
from tests.helpers import (
    CENTERS,
    FITTED_ARRAYS,
    assert_close,
    bayesian,
    each_center,
    each_dtype,
    each_shape,
    fitted_matrix,
    planted,
)
from tests.inputs import BAD_INPUTS, DEGENERATE, FORMS, SMALL_MATRICES

X, W = planted(missing=0)


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(form):
    X, W = planted()
    results = []
    for data, weights in (X.round(), W), FORMS[form](X.round(), W):
        model = bayesian().fit(data, weights=weights)
        results.append(model.reconstruct(data, weights=weights, return_std=True))
    assert_array_equal(*results)


def assert_sound(model, X):
    values, std = model.predict_entries(*np.indices(X.shape), return_std=True)
    names = (*FITTED_ARRAYS, "explained_variance_ratio_")
    for array in values, std, *(getattr(model, name) for name in names):
        assert array.dtype == X.dtype
        assert np.isfinite(array).all()
    assert np.isfinite([model.elbo_, model.score(X)]).all()
    assert (std > 0).all()
    assert_close(model.components_ @ model.components_.T, np.eye(len(model.components_)), 1e-5)
    assert np.abs(values).max() <= 10 * np.nanmax(np.abs(X)) + 1e-9


@pytest.mark.sampled
@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("noise", ["common", "columns"])
@each_center
def test_degenerate_data_gives_a_sound_fit(case, noise, center):
    for shape, dtype in ((12, 5), np.float64), ((5, 12), np.float32):
        X, rank = DEGENERATE[case](planted(shape, missing=0.1)[0])
        X = X.astype(dtype)
        assert_sound(bayesian(rank, center=center, noise=noise).fit(X), X)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    SMALL_MATRICES,
    st.sampled_from(CENTERS),
    st.sampled_from(["common", "columns"]),
)
def test_any_small_matrix_gives_a_sound_fit(X, center, noise):
    assume(not np.isnan(X).all())
    assert_sound(bayesian(center=center, noise=noise).fit(X), X)


@each_shape
def test_empty_lines_predict_the_offsets_with_wide_error_bars(shape):
    X, W = planted(shape)
    expected = fitted_matrix(bayesian().fit(X[1:, 1:], weights=W[1:, 1:]))
    X[0], X[:, 0] = np.nan, np.nan
    model = bayesian().fit(X, weights=W)
    values, std = model.predict_entries(*np.indices(shape), return_std=True)
    assert_close(values[1:, 1:], expected, 0.003)
    assert_array_equal(values[0], model.mean_)
    assert min(np.median(std[0]), np.median(std[:, 0])) > 5 * np.median(std)


@each_shape
@pytest.mark.parametrize("noise", ["common", "columns"])
def test_a_constant_column_is_reproduced_and_affects_no_other(shape, noise):
    X, W = planted(shape)
    expected = fitted_matrix(bayesian(noise=noise).fit(X[:, 1:], weights=W[:, 1:]))
    X[:, 0] = 0.1
    matrix = fitted_matrix(bayesian(noise=noise).fit(X, weights=W))
    assert_allclose(matrix[:, 0], 0.1, atol=0.01)
    assert_close(matrix[:, 1:], expected, 0.02)


@pytest.mark.sampled
@each_dtype
@each_center
@pytest.mark.parametrize(("of_data", "of_weights"), [(1, 0), (-1, 0), (0, 1), (0, -1), (1, -1)])
def test_the_units_only_rescale_the_answers(dtype, center, of_data, of_weights):
    X, W = planted()
    factor, results = 1e100 if dtype == np.float64 else 1e15, []
    for unit, weight_unit in (1, 1), (factor**of_data, factor**of_weights):
        model = bayesian(center=center).fit((X * unit).astype(dtype), weights=W * weight_unit)
        results.append(
            np.divide(model.predict_entries(*np.indices(X.shape), return_std=True), unit)
        )
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("method", ["fit", "transform", "score", "reconstruct"])
@pytest.mark.parametrize(("data", "weights", "message"), BAD_INPUTS)
def test_bad_input_is_named_and_leaves_the_fit_usable(method, data, weights, message):
    model = bayesian(2, tol=1e-2)
    scores = model.fit_transform(X, weights=W)
    with pytest.raises(ValueError, match=f"(?s){message}"):
        getattr(model, method)(data, weights=weights)
    assert_array_equal(model.transform(X, weights=W), scores)


BAD_VALUES = {
    "n_components": [0, 1.5, True, None, 13],
    "center": [True, "rows"],
    "noise": ["rows", None, 0.1],
    "loss": ["huber", None],
    "missingness": ["high", True],
    "max_iter": [0, 1e3],
    "tol": [-1, np.nan],
    "absent": ["zeros", 0],
    "n_jobs": [0, 1.5],
    "verbose": [-1],
    "random_state": [-1, "seed"],
}


@pytest.mark.parametrize("name", bayesian().get_params())
def test_a_bad_parameter_is_named(name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ValueError, match=f"^{name}(=13)? must be "):
            bayesian(**{name: value}).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(0, "must be positive"), (np.nan, "has nan"), ([1, 2, 3], "broadcast"), ("1", "number")],
)
def test_a_bad_weight_for_an_error_bar_is_named(weights, message):
    model = bayesian().fit(X)
    with pytest.raises(ValueError, match=f"^weights.*{message}"):
        model.predict_entries([0, 1], [0, 1], return_std=True, weights=weights)
    with pytest.raises(ValueError, match=f"^new_weights.*{message}"):
        model.reconstruct(X, return_std=True, new_weights=weights)


@pytest.mark.parametrize("method", ["transform", "score", "reconstruct"])
def test_rows_in_another_unit_overflow_with_an_explanation(method):
    with pytest.raises(ValueError, match="units of the training data"):
        getattr(bayesian().fit(X * 1e-100), method)(X * 1e300)


def test_weights_in_the_place_of_y_are_pointed_out():
    with pytest.warns(UserWarning, match=r"y is ignored.*weights=W"):
        bayesian().fit(X, W)


def test_ctrl_c_leaves_the_earlier_fit(monkeypatch):
    frame = pd.DataFrame(X).add_prefix("x")
    model = bayesian()
    scores = model.fit_transform(frame)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(verbose=1).fit(X[:, :5])
    assert_array_equal(model.transform(frame), scores)


def test_a_size_that_cannot_fit_is_refused():
    huge = coo_array(([1.0, 2.0], ([0, 1], [0, 1])), (10**6, 10**5))
    with pytest.raises(ValueError, match=r"would need .* GB.*Lower n_components"):
        bayesian(10**4).fit(huge)


def test_auto_takes_a_bound_that_fits(monkeypatch):
    X, _ = planted((200, 40), 20, missing=0)
    monkeypatch.setattr(
        memory, "machine_bytes", lambda: 2 * memory.bytes_needed(X.shape, X.size, 9)
    )
    assert bayesian(tol=1e-2).fit(X).history_["n_active_components"].max() == 9


@pytest.mark.parametrize("shape", [(12_000, 200), (200, 12_000)], ids=["tall", "wide"])
@pytest.mark.usefixtures("on_kernels")
def test_the_stated_memory_is_near_the_peak(shape, monkeypatch):
    monkeypatch.setattr("skwlra._models.bayes.ascent._first_rank", lambda data: 24)
    monkeypatch.setattr("skwlra._models.bayes.ascent._LEAST_AT_FIRST", 24)  # and no rough start
    X = random_array(shape, density=0.03, random_state=0)
    bayesian(2).fit(planted()[0])  # so that compiling is not measured
    tracemalloc.start()
    try:
        with pytest.warns(UserWarning, match="did not converge"):
            bayesian(24, max_iter=4).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.4 < peak / memory.bytes_needed(shape, X.nnz, 24) < 1.25
