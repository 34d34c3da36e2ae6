"""A fit's first start, found on its problem with steep weights capped.

Under steep weights each of a few heavy cells would claim a component, and under banded gaps the
two ends of the band would settle on different ones. So the weights are capped, and the spectral
start is led down a path of nuclear penalties, which smooth the objective.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skwlra._data.mixing import persistence
from skwlra._data.scaling import WEIGHT
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import Settings
from skwlra._optim.solvers.continuation import THOROUGH, continued_start, start_without
from skwlra._optim.solvers.spare import widened, without_spare_components
from skwlra._optim.start import Start, largest_singular_value, spectral_start
from skwlra._optim.stiefel import qf
from skwlra._optim.transposed import other_side
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array

# A fit with a lower `max_iter` is meant to be short, and stages that are cut short only mislead.
_LEAST_MAX_ITER = THOROUGH[0] // 2


@dataclass(frozen=True)
class Earlier:
    """The fitted attributes that a warm start goes on from."""

    components: Array
    singular_values: Array
    mean: Array


def _needs_continuation(problem: Problem, settings: Settings) -> bool:
    """Not for an equally weighted fit that has a smoothing penalty of its own, if a walk along its
    entries forgets most of where it was with each step. A spectral start is then close
    (Bhojanapalli and Jain, "Universal Matrix Completion", 2014).
    """
    if not settings.polishes_rows or settings.max_iter < _LEAST_MAX_ITER:
        return False
    objective = problem.objective
    smooth = objective.penalty_type.smooths and settings.lam != 0 and problem.measured.equal_weights
    # A likelihood is flat far out, so it would follow the stages' weak penalties to no purpose.
    smooth |= not objective.loss.is_squared
    return not smooth or persistence(objective.source) > 1 / 2


class Starter:
    """Starts of any rank for `problem.solved`."""

    def __init__(self, problem: Problem, settings: Settings, rng: np.random.Generator) -> None:
        self._problem, self._capped = problem, problem
        # Where only the optimum is asked for, which one is found should be a fact about the data.
        self._rng = make_generator(0) if settings.polishes_rows else rng
        source, measured = problem.objective.source, problem.measured
        if not measured.equal_weights and problem.objective.loss.is_squared:
            caps = WEIGHT_CAP * problem.typical_weights / measured.scaling[:, WEIGHT]
            self._capped = Problem.of(source, settings, caps)
        self._continues = _needs_continuation(problem, settings)
        self._spectral: Start | None = None
        self._starts: dict[int, Start] = {}

    def _spectral_start(self, rank: int) -> Start:
        solved, offsets = self._capped.solved, self._capped.solved_offsets
        if self._spectral is None or len(self._spectral.singular_values) < rank:
            # A search asks for ever larger ranks.
            width = rank if self._spectral is None else min(2 * rank, self._most_rank)
            self._spectral = spectral_start(solved, max(width, rank), offsets, self._rng)
        return self._spectral.leading(rank)

    @property
    def _most_rank(self) -> int:
        solved = self._capped.solved
        n_rows, n_columns = solved.source.shape
        return min(n_rows, n_columns - (solved.offsets.free_direction is not None))

    @cached_property
    def _largest_lam(self) -> float:
        return largest_singular_value(self._capped.solved, self._capped.solved_offsets, self._rng)

    def start(self, rank: int, fold: Array | None = None) -> Start:
        """One that has not been fitted to the solved matrix's entries in the `fold`."""
        with_caps = self._capped.solved
        if rank not in self._starts:
            continues = self._continues and not self._problem.is_even
            start = self._spectral_start(rank + (continues and rank < self._most_rank))
            if continues:
                start = continued_start(with_caps, start, rank, self._largest_lam)
                if not with_caps.penalty_type.smooths:
                    start = without_spare_components(with_caps, start)
            self._starts[rank] = start
        start = self._starts[rank]
        if fold is not None and self._continues:
            start = start_without(with_caps, start, fold, self._largest_lam)
        return self._problem.adopted(widened(with_caps, start, rank), self._capped)

    def resumed(self, earlier: Earlier, rank: int, lam: float) -> Start | None:
        """An earlier fit as a start, or None if even a spectral one suits this data better."""
        problem = self._problem.with_lam(lam)
        objective, measured = problem.objective, problem.measured
        basis, offsets = earlier.components[:rank].T.astype(np.float64), problem.offsets
        values = earlier.singular_values[:rank].astype(np.float64) / measured.unit
        if len(values) < rank:
            more = spectral_start(self._problem.objective, rank, offsets, self._rng)
            basis = np.column_stack([basis, more.basis[:, len(values) :]])
            values = np.append(values, more.singular_values[len(values) :])
        if objective.offsets.fits_columns:
            offsets = (earlier.mean - measured.center) / measured.scale / measured.unit
        start = Start(qf(basis), values, offsets)
        value = start.evaluate(objective).value
        fresh = self._problem.adopted(self._spectral_start(rank), self._capped).evaluate(
            problem.solved
        )
        if value > fresh.value + objective.noise(value):
            return None
        return other_side(objective, start.point(objective)) if problem.is_transposed else start
