"""The scale of the noise, on which the loss of a limit depends. It is fitted with the factors.

Its equation is that of maximum likelihood, less a degree of freedom for each unknown: the expected
Σ w·r², given the limits, is σ² times the number of cells less that of the unknowns.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.censored import Limits
from skwlra._data.source import Block, Source
from skwlra._models.nmf.descent import Descent, Factorization
from skwlra._models.nmf.starts import START_TOL, random_start
from skwlra._optim.losses.censored import Censored
from skwlra._robust.scale import degrees_of_freedom
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# Even if each round only halved the variance, these would take it from one to rounding noise.
_MOST_ROUNDS = 53


def _marks(block: Block) -> tuple[int]:
    sides = block.own_entries.sides
    return (0 if sides is None else int(np.count_nonzero(sides)),)


def has_marks(source: Source) -> bool:
    """Whether some training cell holds a limit. Not all may."""
    count = int(source.sum(_marks)[0]) if source.has_limits else 0
    if count == source.size:
        raise ValueError(
            "below marks every entry of X, so there is no measured value to fit. Pass True only "
            "in the cells that hold a limit."
        )
    return count > 0


def _terms(block: Block, regression: Any) -> tuple[float, float, int]:
    """Each side of the equation gets the limits' terms that are positive there."""
    entries, variance = block.own_entries, regression.scale**2
    values, weights = standardized(entries, regression.scaling)
    fitted = in_cells(entries, regression.solve(block), regression.design)
    limits = Limits.of(entries, values, weights, regression.scale)
    excess = limits.squares(fitted[limits.at]) - variance
    weights[limits.at] = 0.0
    squares = weights @ (values - fitted) ** 2 + excess[excess > 0].sum()
    return squares, -excess[excess < 0].sum() / variance, entries.size - len(limits.at)


def _next_variance(descent: Descent, unknowns: int) -> float:
    source, regression = descent.problem.source, descent.problem.regression(descent.at.profiles)
    squares, more, n_exact = source.sum(_terms, regression)
    variance = squares / (degrees_of_freedom(int(n_exact), unknowns) + more)
    return float(max(variance, descent.problem.least_variance))


def with_settled_scale(
    descent: Descent, unknowns: int, tol: float, run: Callable[[Descent], Descent]
) -> Descent:
    """Alternate between the scale and the factors, which `run` takes to `tol`.

    The likelihood is flat at its maximum, so the variance needs only the root of `tol`.
    """
    share = np.sqrt(max(tol, np.finfo(float).eps))
    for _ in range(_MOST_ROUNDS):
        problem, variance = descent.problem, _next_variance(descent, unknowns)
        negligible = sum(problem.floors) / problem.source.size
        if abs(variance - problem.loss.scale**2) <= share * (variance + negligible):
            return descent
        problem = replace(problem, loss=Censored(variance**0.5))
        descent = run(Descent.of(problem, descent.at.profiles))
        if not descent.monitor.converged:
            break
    descent.monitor.converged = False
    return descent


def with_first_scale(
    problem: Factorization,
    sizes: Array,
    rank: int,
    unknowns: int,
    max_iter: int,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> Factorization:
    """Starts are compared at one scale, which a rough fit finds. It begins at that of the data."""
    bar.begin("measuring the noise", None)
    wide = replace(problem, loss=Censored(1.0))
    first = random_start(wide, sizes, rank, 0, (max_iter, START_TOL), rng, bar)
    return with_settled_scale(
        first, unknowns, START_TOL, lambda each: each.run(max_iter, START_TOL, bar, inexact=True)
    ).problem
