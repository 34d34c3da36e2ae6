"""What every model of factors has, with one meaning."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skwlra import BayesianWLRA, ImplicitWLRA, RiemannianWLRA, RiemannianWLRACV, WeightedNMF
from tests.helpers import assert_close, fitted_matrix, planted

X, W = planted((80, 12), 3)
X = np.abs(X) * np.geomspace(1, 5, 12) * (np.random.default_rng(0).random(X.shape) < 0.6)
X[X == 0] = np.nan
OF_VALUES = {
    "riemannian": RiemannianWLRA(3),
    "scaled": RiemannianWLRA(3, scale="std", center="both", penalty="nuclear", whiten=True),
    "robust": RiemannianWLRA(3, loss="huber"),
    "cv": RiemannianWLRACV([2, 3]),
    "bayesian": BayesianWLRA(3),
    "bayesian-both": BayesianWLRA(3, center="both", loss="student"),
    "nmf": WeightedNMF(3, n_init=2),
}
MODELS = OF_VALUES | {"implicit": ImplicitWLRA(), "implicit-given": ImplicitWLRA(3, lam=1.0)}
FITTED = {}


def fitted(name):
    if name not in FITTED:
        FITTED[name] = clone(MODELS[name]).set_params(random_state=0).fit(X, weights=W)
    return FITTED[name]


each_model = pytest.mark.parametrize("name", MODELS)


@each_model
def test_history_has_a_row_for_each_pass_and_ends_at_the_objective(name):
    model = fitted(name)
    history = pd.DataFrame(model.history_)
    assert len(history) == model.n_iter_ >= 1
    assert history["seconds"].is_monotonic_increasing
    assert history["objective"].iloc[-1] == pytest.approx(model.objective_, rel=1e-3)
    assert model.converged_ is True


@each_model
def test_running_out_of_passes_gets_the_same_warning(name):
    model = clone(MODELS[name]).set_params(max_iter=2, tol=0, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=2 passes: a gain of .* against tol=0"):
        model.fit(X, weights=W)
    assert not model.converged_


@pytest.mark.parametrize("name", ["riemannian", "bayesian", "nmf", "implicit-given"])
def test_tol_is_about_what_is_left_to_gain(name):
    model = clone(MODELS[name]).set_params(random_state=0, max_iter=5000)
    loose, tight = (model.set_params(tol=tol).fit(X, weights=W).objective_ for tol in (1e-4, 1e-6))
    size = 1 if name == "bayesian" else tight  # a log density has no zero of its own
    assert loose - tight < 10 * 1e-4 * size


@each_model
def test_reconstruct_gives_the_training_cells(name):
    model = fitted(name)
    assert_close(model.reconstruct(X, weights=W), model.predict_entries(*np.indices(X.shape)), 1e-5)


@pytest.mark.parametrize("name", OF_VALUES)
def test_reconstruct_undoes_transform(name):
    model, rows, weights = fitted(name), X[:9] + 1, W[:9]
    expected = model.inverse_transform(model.transform(rows, weights=weights))
    assert_close(model.reconstruct(rows, weights=weights), expected, 1e-9)


@pytest.mark.parametrize("name", OF_VALUES)
def test_chi2_is_the_weighted_sum_of_squared_residuals(name):
    model = fitted(name)
    assert model.chi2_ == pytest.approx(np.nansum(W * (X - fitted_matrix(model)) ** 2), rel=1e-6)


@pytest.mark.parametrize("scale", [None, "std"])
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_chi2_of_a_complete_table(scale, form):
    whole = np.nan_to_num(X)
    model = RiemannianWLRA(3, scale=scale, absent="zero").fit(form(whole))
    assert model.chi2_ == pytest.approx(np.sum((whole - fitted_matrix(model)) ** 2), rel=1e-9)


@pytest.mark.parametrize("name", [name for name in MODELS if "implicit" not in name])
def test_explained_variance_is_that_of_each_components_part(name):
    model = fitted(name)
    parts = np.einsum("il,lj->lij", model.embedding_, model.components_)
    assert model.n_components_ == len(parts)
    assert_allclose(model.explained_variance_, np.sum(parts**2, axis=(1, 2)) / (len(X) - 1), 0.02)


@each_model
def test_a_model_has_only_the_abilities_that_it_can_honour(name):
    model = fitted(name)
    for attribute in ("residuals", "score_samples", "chi2_", "bootstrap"):
        assert hasattr(model, attribute) == (name in OF_VALUES)
    assert hasattr(model, "lam_") == ("lam" in model.get_params())
    assert model.explained_variance_.shape == (model.n_components_,)
    with pytest.raises(TypeError, match=f"{type(model).__name__} takes no wieghts"):
        model.transform(X, wieghts=W)


def is_plain(value):
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or isinstance(value, np.ndarray | np.generic | str | int | float)


@each_model
def test_the_fitted_state_is_plain_and_survives_a_pickle(name):
    model = fitted(name)
    assert is_plain(vars(model))
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.reconstruct(X, weights=W), model.reconstruct(X, weights=W))
