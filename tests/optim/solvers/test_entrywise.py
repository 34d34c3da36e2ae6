import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skwlra import adaptive_sgd
from tests.helpers import (
    dense_objective,
    each_center,
    each_dtype,
    each_scale,
    each_shape,
    planted,
    tight,
    wlra,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def entrywise(**parameters):
    return wlra(**{"solver": "entrywise", "max_iter": 3} | parameters)


def test_the_default_kappa_obeys_the_papers_bound():
    model = entrywise().fit(planted()[0])
    assert_allclose(model.kappa_, 0.9 * model.lambda_ / (4 * 2 + 2 * model.lambda_**2))
    assert model.alpha_ == 1
    assert list(model.history_["stage"]) == ["entrywise"] * 3
    assert (np.diff([model.kappa_, *model.history_["learning_rate"]]) <= 0).all()


def test_kappa_may_go_up_to_the_sharp_bound():
    X, _ = planted(missing=0)
    limit = 1 / (1 + 2 * 48 / X.size)
    assert entrywise(lam=48, kappa=0.999 * limit).fit(X).kappa_ == 0.999 * limit
    with pytest.raises(ValueError, match=r"kappa=.* too large.*sharp bound"):
        entrywise(lam=48, kappa=1.001 * limit).fit(X)


@pytest.mark.parametrize("options", [{"lam": 0}, {"penalty": "nuclear"}])
def test_problems_outside_the_theorem_are_refused(options):
    with pytest.raises(ValueError, match=r'needs penalty="frobenius" and lam > 0.*"adaptive"'):
        entrywise(**options).fit(planted()[0])


@each_shape
def test_it_follows_the_path_of_adaptive_sgd(shape):
    X, W = planted(shape, missing=0.4)
    rule = {"kappa": 1e-4, "alpha": 0.3, "epsilon": 0.1}
    model = entrywise(center=None, max_iter=100, **rule).fit(X, weights=W)
    n_steps = 100 * np.count_nonzero(~np.isnan(X))
    start, end = (
        adaptive_sgd(X, W, 2, model.lambda_, n_steps=n, random_state=0, **rule)
        for n in (0, n_steps)
    )
    # The draws differ, so the paths agree only up to the noise of small steps.
    projector = end.V @ end.V.T
    travelled = np.linalg.norm(start.V @ start.V.T - projector)
    assert np.linalg.norm(model.components_.T @ model.components_ - projector) < 0.2 * travelled
    rates = model.history_["learning_rate"][-1], end.history["learning_rate"][-1]
    assert rates[0] == pytest.approx(rates[1], rel=0.05)
    assert rates[0] < 0.7 * rule["kappa"]
    assert_allclose(model.objective_, dense_objective(model, X, W))


@each_shape
@each_center
@each_scale
def test_it_descends_towards_the_optimum(shape, center, scale):
    X, W = planted(shape, noise=0.5)
    options = {"center": center, "scale": scale}
    optimum = tight(**options).fit(X, weights=W).objective_
    start = entrywise(max_iter=1, **options).fit(X, weights=W).objective_
    end = entrywise(kappa=2e-3, alpha=0.1, max_iter=60, **options).fit(X, weights=W).objective_
    assert optimum < end < start


@each_shape
@each_center
@each_dtype
def test_a_polish_finishes_the_descent(shape, center, dtype):
    X, W = planted(shape)
    X = X.astype(dtype)
    model = entrywise(center=center, polish="lbfgs", max_iter=80).fit(X, weights=W)
    assert model.converged_
    optimum = wlra(center=center).fit(X, weights=W).objective_
    assert model.objective_ == pytest.approx(optimum, rel=1e-3)
    assert_array_equal(model.transform(X, weights=W)[:, :2], model.embedding_)


@each_shape
def test_a_warm_start_goes_on_from_the_earlier_fit(shape):
    X, W = planted(shape)
    model = tight().fit(X, weights=W)
    optimum = model.objective_
    model.set_params(solver="entrywise", warm_start=True, max_iter=1).fit(X, weights=W)
    assert model.objective_ == pytest.approx(optimum, rel=1e-3)


def test_overflow_names_the_remedy():
    X = planted()[0] * 1e100
    with pytest.raises(ValueError, match='scale="std"'):
        entrywise().fit(X)
    assert entrywise(scale="std").fit(X).objective_ < 1
