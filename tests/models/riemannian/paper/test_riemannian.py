import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skwlra import riemannian_sgd

RULE = {"alpha": 0.5, "beta": 2.0, "epsilon": 0.25}


class Flat:
    """The least that a manifold has to offer."""

    def norm(self, point, tangent_vector):
        return np.linalg.norm(tangent_vector)

    def retraction(self, point, tangent_vector):
        return point + tangent_vector


def noisy(point, rng):
    return point - rng.uniform(size=point.shape)


def run(**changes):
    arguments = {"manifold": Flat(), "stochastic_gradient": noisy, "x0": np.ones(2), "n_steps": 5}
    return riemannian_sgd(**arguments | RULE | {"random_state": 0} | changes)


@pytest.fixture
def manifolds():
    return pytest.importorskip("pymanopt.manifolds")


def test_rate_uses_only_earlier_gradients():
    gradients = iter(np.array([[3.0, 4.0], [0.0, 2.0], [1.0, 0.0]]))
    result = run(stochastic_gradient=lambda point, rng: next(gradients), n_steps=3)
    rates = 0.5 / np.array([2.0, 27.0, 31.0]) ** 0.75
    assert_array_equal(result.history["step"], [0, 1, 2])
    assert_allclose(result.history["learning_rate"], rates)
    assert_allclose(result.history["stochastic_gradient_norm"], [5, 2, 1])
    assert_allclose(result.point, 1 - rates @ [[3, 4], [0, 2], [1, 0]])


def test_norm_is_the_manifolds_at_the_point_before_the_step(manifolds):
    result = run(
        manifold=manifolds.SymmetricPositiveDefinite(2),
        stochastic_gradient=lambda point, rng: point,
        x0=np.diag([4.0, 9.0]),
    )
    assert_allclose(result.history["stochastic_gradient_norm"], np.sqrt(2))


def test_seed_decides_the_run_and_the_start_is_left_alone():
    x0 = np.ones(2)
    first, again, other = (run(x0=x0, random_state=seed).point for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert_array_equal(x0, 1)


def test_no_steps():
    result = run(n_steps=0)
    assert_array_equal(result.point, 1)
    assert [len(column) for column in result.history.values()] == [0, 0, 0]


@pytest.mark.parametrize("container", [list, tuple, None])
def test_product_manifold_reaches_the_minimum(manifolds, container):
    product = manifolds.Product([manifolds.Sphere(3), manifolds.Euclidean(2)])

    def gradient(point, rng):
        ambient = [rng.uniform(-0.1, 0.1, 3) - [0, 1, 0], noisy(point[1], rng)]
        tangent_vector = product.euclidean_to_riemannian_gradient(point, ambient)
        return container(tangent_vector) if container else tangent_vector

    x0 = [np.array([1.0, 0, 0]), np.zeros(2)]
    axis, mean = run(manifold=product, stochastic_gradient=gradient, x0=x0, n_steps=2000).point
    assert_allclose(axis, [0, 1, 0], atol=0.05)
    assert_allclose(mean, 0.5, atol=0.1)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("Stiefel", (4, 2)),
        ("Grassmann", (4, 2)),
        ("Oblique", (4, 2)),
        ("ComplexCircle", (3,)),
        ("SpecialOrthogonalGroup", (3,)),
        ("PoincareBall", (3,)),
        ("FixedRankEmbedded", (5, 4, 2)),
    ],
)
def test_step_is_the_retraction_of_pymanopt(manifolds, name, size):
    manifold = getattr(manifolds, name)(*size)
    x0 = manifold.random_point()
    gradient = manifold.random_tangent_vector(x0)
    result = run(manifold=manifold, stochastic_gradient=lambda *_: gradient, x0=x0, n_steps=1)
    expected = manifold.retraction(x0, gradient * (-0.5 / 2**0.75))
    for part, expected_part in zip(result.point, expected, strict=True):
        assert_allclose(part, expected_part)


@pytest.mark.parametrize("gradient", [[np.zeros(3)], [np.zeros(3), np.zeros(1)], np.zeros(5)])
def test_gradient_of_the_wrong_shape_is_refused(manifolds, gradient):
    product = manifolds.Product([manifolds.Sphere(3), manifolds.Euclidean(2)])
    with pytest.raises(ValueError, match=r"of shape \[\(3,\), \(2,\)\], got .* at step 0"):
        run(manifold=product, stochastic_gradient=lambda *_: gradient, x0=product.random_point())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("manifold", object()),
        ("manifold", Flat),
        ("stochastic_gradient", np.ones(2)),
        ("stochastic_gradient", lambda point, rng: None),
        ("x0", None),
        ("x0", [np.ones(2), np.array([np.nan])]),
        ("n_steps", -1),
        ("n_steps", 2.5),
        ("n_steps", 10**15),
        ("alpha", 0),
        ("beta", np.inf),
        ("epsilon", 0),
        ("epsilon", 0.6),
        ("random_state", "seed"),
    ],
)
def test_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        run(**{name: value})


def test_first_rate_must_be_finite():
    with pytest.raises(ValueError, match="first learning rate of inf"):
        run(alpha=1e300, beta=1e-300)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_gradient_that_is_not_finite_names_its_step(bad):
    gradients = iter(np.array([[1.0, 1.0], [1.0, 1.0], [1.0, bad]]))
    with pytest.raises(FloatingPointError, match="at step 2"):
        run(stochastic_gradient=lambda point, rng: next(gradients))


def test_overflow_in_the_last_step_is_reported():
    with np.errstate(over="ignore"), pytest.raises(FloatingPointError, match="lower alpha"):
        run(x0=np.full(2, 1e100), alpha=1e300, n_steps=1)


@pytest.mark.thorough
def test_pymanopt_is_not_imported():
    code = "import sys; from skwlra import riemannian_sgd; sys.exit('pymanopt' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
