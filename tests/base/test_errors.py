import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from tests.helpers import assert_same_fit, planted, wlra
from tests.inputs import BAD_INPUTS, with_cell

X, W = planted(missing=0)


@pytest.mark.parametrize("method", ["fit", "transform", "score"])
@pytest.mark.parametrize(("data", "weights", "message"), BAD_INPUTS)
def test_bad_input_is_named_and_leaves_the_fit_usable(method, data, weights, message):
    model = wlra().fit(X, weights=W)
    before = copy.deepcopy(model)
    with pytest.raises(ValueError, match=f"(?s){message}"):
        getattr(model, method)(data, weights=weights)
    assert_same_fit(model, before)
    assert_array_equal(model.transform(X, weights=W), before.embedding_)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.full((4, 3), np.nan), "no observed entry"),
        (X[:, :1], "n_components=2 must be at most.*Lower n_components"),
        (X[:1], "n_components=2 must be at most"),
        (with_cell(X, 1e200), "Column 5 of X.*Divide X"),
        (np.full((4, 3), 1e308), "Column 0 of X"),
    ],
)
def test_a_refused_fit_leaves_the_names_and_width(data, message):
    frame = pd.DataFrame(X).add_prefix("x")
    model = wlra().fit(frame)
    with pytest.raises(ValueError, match=message):
        model.fit(data)
    assert_array_equal(model.transform(frame), model.embedding_)


BAD_VALUES = {
    "absent": ["zeros", 0, True],
    "n_components": [0, 0.0, 1.0, 1.5, -0.5, np.nan, True, "auto"],
    "lam": [-1, np.nan, np.inf, 10**400, None, "best", np.ones(2)],
    "penalty": ["l2", None],
    "loss": ["l1", None],
    "center": [True, "rows", ["columns"]],
    "scale": [True, "max"],
    "whiten": ["yes", 1],
    "solver": ["als"],
    "polish": [False, "newton"],
    "kappa": [0, "fast"],
    "alpha": [0, np.inf],
    "epsilon": [0, 0.6],
    "batch_size": [0, 0.5],
    "max_iter": [0, 1e3],
    "tol": [-1, np.nan],
    "n_init": [0],
    "warm_start": ["yes"],
    "n_jobs": [0, 1.5, True],
    "verbose": [-1, "yes"],
    "random_state": [-1, 2**40, 0.5, "seed"],
}


@pytest.mark.parametrize("name", wlra().get_params())
def test_a_bad_parameter_is_named(name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ValueError, match=f"^{name} must be .*, got "):
            wlra(**{name: value}).fit(X)


def test_numpy_scalars_are_good_parameters():
    model = wlra(np.int32(2), lam=np.float32(0.5), warm_start=np.False_, verbose=np.False_)
    assert_same_fit(model.fit(X), wlra(lam=0.5).fit(X))


def test_ctrl_c_at_any_pass_leaves_the_earlier_fit(monkeypatch):
    model = wlra(lam="auto").fit(X)
    before = copy.deepcopy(model)
    model.set_params(verbose=1, n_jobs=2)
    for stage in "choosing lam", "fitting":

        def interrupt(bar, stage=stage):
            if bar.desc == stage:
                raise KeyboardInterrupt

        monkeypatch.setattr("tqdm.tqdm.update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X[:, :5], weights=W[:, :5])
        assert_same_fit(model, before)
        assert_array_equal(model.transform(X), before.embedding_)


def test_an_unfitted_model_says_so():
    model = wlra()
    with pytest.raises(ValueError, match="no observed entry"):
        model.fit(X, weights=0 * W)
    for method in model.transform, model.inverse_transform, model.score:
        with pytest.raises(NotFittedError):
            method(X)
    with pytest.raises(NotFittedError):
        model.predict_entries([0], [0])


def test_the_wrong_width_or_cell_is_refused():
    model = wlra(center="both").fit(X)
    for method in model.transform, model.score:
        with pytest.raises(ValueError, match=r"11 features.*expecting 12"):
            method(X[:, 1:])
    with pytest.raises(ValueError, match="expects the 3 columns that transform returns"):
        model.inverse_transform(model.embedding_)
    with pytest.raises(ValueError, match="cols has 12"):
        model.predict_entries([0], [12])


@pytest.mark.parametrize("method", ["transform", "score"])
def test_rows_in_another_unit_overflow_with_an_explanation(method):
    model = wlra().fit(X * 1e-100)
    with pytest.raises(ValueError, match="units of the training data"):
        getattr(model, method)(X * 1e300)
