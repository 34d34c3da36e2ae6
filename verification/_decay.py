"""Runs of each variant that Theorem 2.7 covers, and of a control for each that it does not.

A run returns the norm of the full gradient, computed here from the iterates. Every control keeps
its first learning rate for ever, on samples that stay noisy.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from pymanopt.manifolds import Sphere
from sklearn.exceptions import ConvergenceWarning

from skwlra import RiemannianWLRA, riemannian_sgd
from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper import EntrywiseSGD, adaptive_rate, check_kappa
from verification._literal import Array, qf
from verification._run_problems import LowRank, PrincipalAxis

# A β so large that no sum of squared gradients changes it.
_FROZEN_BETA = 1e100
_TAIL = 0.9


@dataclass(frozen=True)
class Curve:
    """The full gradient's norm along one run."""

    steps: Array
    norms: Array

    def settled(self) -> "Curve":
        """With one root mean square in place of the norms in the last tenth of the run."""
        tail = self.steps >= _TAIL * self.steps[-1]
        last = np.sqrt(np.mean(self.norms[tail] ** 2))
        return Curve(np.r_[self.steps[~tail], self.steps[-1]], np.r_[self.norms[~tail], last])

    @property
    def fall(self) -> float:
        return float(self.norms[0] / self.settled().norms[-1])


@dataclass(frozen=True)
class Variant:
    title: str
    unit: str
    length: int
    run: Callable[[np.random.Generator, float, int, bool], Curve]  # (rng, ε, length, control)
    control: str = "at a constant rate"


def _checkpoints(length: int) -> Array:
    """Even on a logarithmic axis, and dense in the tail, where single norms are noisy."""
    steps = np.r_[0, np.geomspace(1, length, 40), np.linspace(_TAIL * length, length, 40)]
    return np.unique(steps.round().astype(int))


def _algorithm_3_20(
    rng: np.random.Generator,
    epsilon: float,
    length: int,
    control: bool,
    *,
    lambda_: float,
    size: float,
    kappa: float | None,
    variance: float,
    travel: float,
) -> Curve:
    """α is set so that the last rate is about `travel / length` when E‖∇g‖² is `variance`."""
    problem = LowRank.draw(rng, (5, 4), (2 * size, size), lambda_, noise=0.1)
    # From a uniform start a few runs are too slow to settle within `length`.
    start = problem.tilted_svd(rng)
    kappa, power = check_kappa(kappa, problem.k, lambda_), 0.5 + epsilon
    alpha = travel / length * (variance * length) ** power
    rate = adaptive_rate(kappa, kappa * _FROZEN_BETA**power if control else alpha, epsilon)
    entries = read_entries(problem.A, problem.W, dtype=np.float64)
    sgd = EntrywiseSGD(entries, lambda_, start, rate, rng)
    steps, norms = _checkpoints(length), []
    for step in steps:
        sgd.run(step - sgd.step_count)
        norms.append(problem.measures(sgd.point())["gradient_norm"])
    return Curve(steps, np.array(norms))


def _row_solver(rng: np.random.Generator, epsilon: float, length: int, control: bool) -> Curve:
    """The estimator shows no iterates, so it is fitted again for each number of passes."""
    problem = LowRank.draw(rng, (200, 12), (60.0, 45.0, 30.0), 5e-5, noise=0.5, missing=0.3)
    model = RiemannianWLRA(problem.k, lam=problem.lam, center=None, polish=None, epsilon=epsilon)
    model.set_params(tol=1e-14, random_state=int(rng.integers(2**31)))

    def basis_after(passes: int) -> Array:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(max_iter=passes).fit(problem.A, weights=problem.W)
        return model.components_.T

    passes = np.unique(np.geomspace(1, length, 12).round().astype(int))
    if control:
        bases = _small_batches(problem, basis_after(1), length, rng)
        passes = np.arange(1, length + 1)
    else:
        bases = [basis_after(int(count)) for count in passes]
    norms = [problem.measures(problem.completed(V))["gradient_norm"] for V in bases]
    return Curve(passes - 1, np.array(norms))


def _small_batches(
    problem: LowRank, V: Array, passes: int, rng: np.random.Generator
) -> list[Array]:
    """Row SGD at a fixed rate of a fifth of a Newton step, on batches that never grow."""
    curvature = 2 * (problem.W.mean() + problem.lambda_) * problem.completed(V)[1][0] ** 2
    bases = [V]
    for _ in range(passes - 1):
        for rows in np.array_split(rng.permutation(len(problem.A)), 4):
            V = qf(V - 0.2 / curvature * problem.eliminated_gradient(V, rows))
        bases.append(V)
    return bases


def _sphere(rng: np.random.Generator, epsilon: float, length: int, control: bool) -> Curve:
    problem = PrincipalAxis.draw(rng, 50, 6, noise=0.08)
    kappa, power = 0.4, 0.5 + epsilon
    # E‖∇f‖² is about 0.04 at the minimum, which makes the last rate about 4 / length.
    beta = _FROZEN_BETA if control else 0.04 * length * (4 / length / kappa) ** (1 / power)
    draws = rng.integers(len(problem.rows), size=length)
    points: list[Array] = []

    def gradient(x: Array, _: np.random.Generator) -> Array:
        points.append(x)
        return problem.sample_gradient(x, draws[len(points) - 1])

    rule = {"alpha": kappa * beta**power, "beta": beta, "epsilon": epsilon}
    result = riemannian_sgd(
        Sphere(6), gradient, problem.start, n_steps=length, random_state=rng, **rule
    )
    points.append(result.point)
    steps = _checkpoints(length)
    return Curve(steps, np.array([np.linalg.norm(problem.gradient(points[t])) for t in steps]))


PAPER_KAPPA = Variant(
    "Algorithm 3.20, κ from (3.21)",
    "steps",
    1_000_000,
    partial(_algorithm_3_20, lambda_=0.05, size=4.0, kappa=None, variance=32.0, travel=20),
)
SHARP_KAPPA = Variant(
    "Algorithm 3.20, the sharper κ",
    "steps",
    500_000,
    partial(_algorithm_3_20, lambda_=1e-3, size=1.0, kappa=0.3, variance=0.015, travel=200),
)
ROW_SOLVER = Variant(
    "Default solver, polish=None", "passes", 60, _row_solver, "of plain SGD on small batches"
)
SPHERE = Variant("riemannian_sgd on a sphere", "steps", 10_000, _sphere)
