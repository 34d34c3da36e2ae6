"""Several starts, of which the best is kept."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from skwlra._models.nmf.descent import Descent, Factorization, balanced
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# Minima whose objectives differ by less count as one: their errors differ by 0.5%.
_DISTINCT = 1e-2
# Starts are run well within that.
START_TOL = _DISTINCT / 4
# Enough for each factor to turn towards a source.
_FREE_PASSES = 8
# These miss a minimum that draws one start in ten about one time in thirty.
_MOST_STARTS = 32
_MOST_REVIVALS = 2
# The powers of uniform numbers that starts take in turn. High ones give sparse profiles.
_POWERS = (2, 6, 1)


def random_profiles(
    problem: Factorization, sizes: Array, rank: int, number: int, rng: np.random.Generator
) -> Array:
    """For the start of that `number`, and columns whose values have those `sizes`."""
    draws = rng.random((len(sizes), rank)) ** _POWERS[number % len(_POWERS)]
    profiles = problem.noise.first_profiles(problem, sizes, draws, number, rng)
    lengths = np.linalg.norm(profiles, axis=0)
    # About the length of the scores, so that a penalty does not favour either side.
    return profiles / np.where(lengths > 0, lengths, 1.0) * np.prod(problem.source.shape) ** 0.25


def split_means(rank: int, rng: np.random.Generator, means: Array) -> Array:
    """Random profiles that add up to the columns' means, and so fit at least as well as those."""
    return means[:, None] * rng.dirichlet(np.ones(rank), len(means))


def trial_fit(
    problem: Factorization,
    profiles: Array,
    drawn: Callable[[], Array],
    stopping: tuple[int, float],
    bar: ProgressBar,
) -> Descent:
    """`stopping` are those of the final fit. A factor that ends unused is `drawn` again."""
    max_iter, tol = stopping[0], max(stopping[1], START_TOL)
    for _ in range(1 + _MOST_REVIVALS):
        descent = Descent.of(problem, profiles).run(max_iter, tol, bar, inexact=True)
        unused = descent.at.squares == 0
        if problem.lam > 0 or not unused.any():
            break
        profiles = np.where(unused, drawn(), descent.at.profiles)
    return descent


def random_start(
    problem: Factorization,
    sizes: Array,
    rank: int,
    number: int,
    stopping: tuple[int, float],
    rng: np.random.Generator,
    bar: ProgressBar,
) -> Descent:
    drawn = partial(random_profiles, problem, sizes, rank, number, rng)
    profiles = drawn()
    if problem.lam > 0:  # or it would remove factors before they have found their sources
        free = Descent.of(replace(problem, lam=0.0), profiles)
        at = free.run(min(stopping[0], _FREE_PASSES), START_TOL, bar, inexact=True).at
        profiles = balanced(at.profiles, at.squares)
    return trial_fit(problem, profiles, drawn, stopping, bar)


def until_no_minimum_is_left(starts: Iterator[Descent]) -> Iterator[Descent]:
    """After N starts have found w minima, w·(N − 1) / (N − w − 2) are expected to exist.

    That is the rule of Boender and Rinnooy Kan (1987). It takes 8 starts if all agree.
    """
    minima: list[float] = []
    for count, descent in enumerate(starts, 1):
        yield descent
        size = descent.size
        if all(abs(size - known) > _DISTINCT * size for known in minima):
            minima.append(size)
        found = len(minima)
        if count == _MOST_STARTS or found * (count - 1) < (found + 0.5) * (count - found - 2):
            return
