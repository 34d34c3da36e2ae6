"""Alternating non-negative regressions, with momentum on the profiles."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.gap_prior import GapPrior, GapRegression
from skwlra._backend.gaussians import pack
from skwlra._backend.nonnegative import NonnegativeRegression, solve_nonnegative
from skwlra._backend.regression import Regression
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._data.standardization import moments_of
from skwlra._models.nmf.known import NOTHING, Knowledge
from skwlra._models.nmf.losses import noise_of
from skwlra._models.nmf.noise import Noise
from skwlra._optim.losses import Loss
from skwlra._optim.losses.student import Student
from skwlra._optim.monitor import Monitor
from skwlra._robust.scale import rounding_variance
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# Momentum makes single passes uneven, so at least the gain of this many is taken to be left.
WINDOW = 5
# Of the data's variance. An objective below it is an exact fit, to three digits.
_NEGLIGIBLE = 1e-6
# Of the data's sum of squares, from which the objective comes by subtraction: two digits.
_ROUNDING = 100 * np.finfo(float).eps


class Alternation(NamedTuple):
    """The rows, solved for some profiles, and the columns, solved for those rows."""

    profiles: Array  # a column for each factor, in the solvers' units
    value: float
    following: Array
    guesses: Array | None  # the rows' scores, where they fit in memory
    squares: Array  # each factor's Σ z²


def balanced(profiles: Array, squares: Array) -> Array:
    """At the scale of least penalty, for scores with those sums of `squares`."""
    lengths = np.sum(profiles**2, axis=0)
    return profiles * (squares / np.where(lengths > 0, lengths, 1.0)) ** 0.25


@skips_zeros()
def _pass(block: Block, regression: Any, guesses: Array | None, inexact: bool) -> tuple:
    if guesses is None:
        found = regression.alternate(block, np.zeros((len(block.rows), regression.size)))
    else:
        first = block.first_row + block.rows[0]
        found = regression.alternate(
            block, guesses[first : first + len(block.rows)], inexact=inexact
        )
    return *found, np.einsum("il,il->l", found.scores, found.scores)


def _sums(block: Block, *arguments: Any) -> tuple:
    return _pass(block, *arguments)[1:]


def _penalty(block: Block, regression: Any) -> tuple[float, Array]:
    scores = regression.solve(block)
    return regression.penalty(block, scores), np.sum(scores[block.lengths > 0] ** 2, axis=0)


def with_prior(regression: Regression, prior: GapPrior | None) -> Regression:
    return regression if prior is None else GapRegression.around(regression, prior)


def scored(source: Source, prior: GapPrior | None, scaling: Array, robust: bool) -> Source:
    """The rows with what the prior needs to know of each. If `robust`, wild values play no part."""
    if prior is None or source.size == np.prod(source.shape):
        return source
    under_loss = Student().applied_to if robust else None
    return source.transformed(prior.scored, scaling, under_loss)


class TypicalRow(NamedTuple):
    """Where reweighting starts. From zero, a wild value would hide among its row's offsets."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, source: Source, scaling: Array) -> "TypicalRow":
        _, masses, _, sums, _, _ = source.sum(moments_of, scaling)[0].T
        return cls(sums / np.where(masses > 0, masses, np.inf), masses)

    def scores(self, profiles: Array) -> Array:
        weighted, found = profiles.T * self.weights, np.zeros((1, profiles.shape[1]))
        gram, side = pack(weighted @ profiles), weighted @ self.values
        solve_nonnegative(gram[None], side[None], np.zeros(len(side)), found)
        return found[0]


@dataclass(frozen=True)
class Factorization:
    """Σ loss(w·(a − z·v)²) + lam·(‖Z‖² + ‖V‖²) + any prior's term, for Z, V ≥ 0.

    The data a has a mean square of one. For counts, the loss is w·deviance(a, z·v).
    """

    source: Source
    scaling: Array
    lam: float
    loss: Loss
    prior: GapPrior | None = None
    typical: TypicalRow | None = None
    known: Knowledge = NOTHING

    @property
    def noise(self) -> Noise:
        return noise_of(self.loss)

    def n_unknowns(self, rank: int) -> int:
        return rank * sum(self.source.filled_shape) - self.known.count(
            self.source.column_counts > 0
        )

    def on(self, source: Source) -> "Factorization":
        """The same for some rows, which are made ready for the prior."""
        return replace(self, source=scored(source, self.prior, self.scaling, self.loss.is_robust))

    @cached_property
    def moments(self) -> Array:
        return self.source.sum(moments_of, self.scaling)[0]

    @cached_property
    def floors(self) -> tuple[float, float]:
        """An objective that is negligible, and a gain that rounding hides."""
        # Wild values may have inflated both.
        variation, total = np.clip(self.noise.sizes(self.moments), 0, self.source.size)
        return _NEGLIGIBLE * variation, _ROUNDING * total

    @property
    def least_variance(self) -> float:
        """Of the noise: above the rounding of the values, and that of sums of their squares."""
        return max(rounding_variance(self.source.dtype), float(np.finfo(float).eps))

    def regression(self, profiles: Array) -> Regression:
        ridge = np.full(profiles.shape[1], self.lam)
        plain = NonnegativeRegression.of(self.scaling, profiles, ridge, self.source.dtype)
        return self.loss.applied_to(with_prior(plain, self.prior), self.typical_scores(profiles))

    def typical_scores(self, profiles: Array) -> Array | float:
        return 0.0 if self.typical is None else self.typical.scores(profiles)

    def step(
        self, profiles: Array, guesses: Array | None = None, *, inexact: bool = False
    ) -> Alternation:
        source, ridge = self.source, np.full(profiles.shape[1], self.lam)
        profiles = self.known.imposed(profiles)
        call = _pass if source.is_local else _sums, self.regression(profiles), guesses, inexact
        guesses, sums = (
            source.stack_and_sum(len(ridge), *call)
            if source.is_local
            else (None, source.sum(*call))
        )
        value, grams, sides, squares = sums
        following = self.known.following(self.noise, profiles, grams, sides, ridge)
        if self.lam > 0:  # alternation is slow to find this
            following = balanced(following, squares)
        value = max(float(value), 0.0) + self.lam * float(np.sum(profiles**2))
        return Alternation(profiles, value, following, guesses, squares)


@dataclass
class Descent:
    """One start. Its objective never rises, because a step that would raise it is not taken."""

    problem: Factorization
    at: Alternation
    monitor: Monitor

    @classmethod
    def of(cls, problem: Factorization, profiles: Array) -> "Descent":
        monitor = Monitor(1, 0.0)
        at = problem.step(profiles)
        monitor.log(at.value, objective=at.value)
        return cls(problem, at, monitor)

    @property
    def size(self) -> float:
        """Of the objective, to which tolerances refer."""
        return self.at.value + sum(self.problem.floors)

    def penalty_and_squares(self) -> tuple[float, Array]:
        """The rows' share of the penalty, and each factor's Σ z²."""
        problem, at = self.problem, self.at
        if problem.prior is None:
            return problem.lam * at.squares.sum(), at.squares
        regression = replace(problem, loss=problem.noise.plain).regression(at.profiles)
        penalty, squares = problem.source.sum(_penalty, regression)
        return float(penalty), squares

    def loss(self) -> float:
        """The objective without its penalty."""
        at, penalty = self.at, self.penalty_and_squares()[0]
        return max(at.value - penalty - self.problem.lam * np.sum(at.profiles**2), 0.0)

    def run(
        self, max_iter: int, tol: float, bar: ProgressBar, *, inexact: bool = False
    ) -> "Descent":
        """Go on until it meets `tol`, or has made `max_iter` passes in all."""
        problem, monitor, streak, earlier = self.problem, self.monitor, 0, self.at.following
        monitor.max_iter, monitor.tol, monitor.converged = max_iter, tol, False
        monitor.forget_trend()
        recent = deque([self.at.value], WINDOW + 1)
        while monitor.running:
            ahead, momentum = self.at.following, (streak + 3) / (streak + 6) if streak else 0.0
            pushed = problem.noise.pushed(ahead, earlier, momentum)
            step = problem.step(pushed, self.at.guesses, inexact=inexact)
            if step.value <= self.at.value or streak == 0:
                self.at, earlier, streak = step, ahead, streak + 1
            else:
                streak = 0
            recent.append(value := self.at.value)
            monitor.log(value, objective=value)
            bar.advance(f"objective={value / problem.source.size:.6g} of the sum of squares")
            if len(recent) > WINDOW:
                gain = max(monitor.extrapolated_gain(), recent[0] - value)
                monitor.stop_if_below(gain, self.size, problem.floors[1])
        return self

    def finish(self, max_iter: int, tol: float, bar: ProgressBar) -> "Descent":
        """Inexact passes do most of the work, and exact ones decide that it is done."""
        monitor = self.run(max_iter - WINDOW, tol, bar, inexact=True).monitor
        settled, remaining = monitor.converged, monitor.remaining
        self.run(max_iter, tol, bar)
        if not settled:  # a few passes without momentum gain little, however far there is to go
            monitor.converged, monitor.remaining = False, remaining
        return self
