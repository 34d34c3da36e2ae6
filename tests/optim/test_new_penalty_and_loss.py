"""A penalty or a loss is one class and one line that names it. No solver knows these two."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import pseudo_huber

from skwlra import RiemannianWLRA
from skwlra._optim.losses import LOSSES, Loss
from skwlra._optim.penalties import PENALTIES, Frobenius
from tests.helpers import (
    assert_close,
    each_shape,
    fitted_matrix,
    planted,
    relative_weights,
    tight,
    wlra,
)

ROUGHNESS = 300.0


class Smooth(Frobenius):
    """The Frobenius penalty, and one on the differences between neighbouring columns' loadings."""

    is_symmetric = only_shrinks = False

    def value(self, V, gram):
        return super().value(V, gram) + self.lam * ROUGHNESS * np.sum(np.diff(V, axis=0) ** 2)

    def gradient(self, V, loss_gradient):
        bends = np.diff(np.diff(V, axis=0), axis=0, prepend=0, append=0)
        return super().gradient(V, loss_gradient - 2 * self.lam * ROUGHNESS * bends)


class PseudoHuber(Loss):
    def values(self, squares):
        return 2 * self.scale * (np.sqrt(self.scale**2 + squares) - self.scale)

    def factors(self, squares):
        return self.scale / np.sqrt(self.scale**2 + squares)


@pytest.fixture(autouse=True)
def _named(monkeypatch):
    monkeypatch.setitem(PENALTIES, "smooth", Smooth)
    monkeypatch.setitem(LOSSES, "pseudo", PseudoHuber)


def assert_is_a_minimum(model, X, literal):
    """`literal(residuals, P, V)` is the objective of standardised data. SciPy cannot lower it."""
    (m, n), unit = X.shape, model._state["unit"]

    def value(flat):
        Z, V, mean = np.split(flat, [2 * m, 2 * (m + n)])
        P = Z.reshape(m, 2) @ V.reshape(2, n)
        return literal(np.nan_to_num(X / unit - mean - P), P, np.linalg.qr(V.reshape(2, n).T).Q)

    parts = model.embedding_ / unit, model.components_, model.mean_ / unit
    ours = np.concatenate([part.ravel() for part in parts])
    assert model.objective_ == pytest.approx(value(ours) * unit**2 / np.sum(~np.isnan(X)))
    assert minimize(value, ours, options={"maxiter": 5}).fun > value(ours) * (1 - 1e-7)


@each_shape
@pytest.mark.parametrize("polish", ["lbfgs", "gauss-newton"])
def test_a_new_penalty_is_minimised(shape, polish):
    X, W = planted(shape)
    model = tight(penalty="smooth", polish=polish, tol=1e-11).fit(X, weights=W)
    w = relative_weights(model, X, W)

    def literal(residuals, P, V):
        roughness = np.sum(np.diff(V, axis=0) ** 2)
        return np.sum(w * residuals**2) + model.lam_ * (np.sum(P**2) + ROUGHNESS * roughness)

    assert_is_a_minimum(model, X, literal)
    plain = wlra().fit(X, weights=W)
    assert np.sum(np.diff(model.components_) ** 2) < np.sum(np.diff(plain.components_) ** 2)


def test_the_search_for_lam_takes_a_new_penalty():
    X = planted(missing=0)[0]
    model = wlra(penalty="smooth", lam="auto").fit(X)
    assert model.lam_ > 0  # it is not taken for the Frobenius penalty, which would be dropped
    assert_close(fitted_matrix(model), X, 0.05)


@pytest.mark.sampled
@each_shape
@pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
def test_a_new_loss_is_minimised(shape, penalty):
    X, W = planted(shape)
    X[2, 3] = X[7, 1] = 20.0
    options = {"lam": 0.02, "penalty": penalty, "tol": 1e-11, "max_iter": 2000, "random_state": 0}
    model = RiemannianWLRA(loss="pseudo", **options).fit(X, weights=W)
    roots, unit = np.sqrt(relative_weights(model, X, W)), model._state["unit"]

    def literal(residuals, P, V):
        values = np.linalg.svd(P, compute_uv=False)
        size = values @ values if penalty == "frobenius" else 2 * values.sum() / unit
        return (
            2 * np.sum(pseudo_huber(model._state["loss"][1], roots * residuals)) + model.lam_ * size
        )

    assert_is_a_minimum(model, X, literal)
    assert_close(model.transform(X, weights=W), model.embedding_, 1e-6)
