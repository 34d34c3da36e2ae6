"""A fit's first start, found on a gentler version of its problem.

Under steep weights each of a few heavy cells would claim a component, and under banded gaps the
two ends of the band would settle on different ones. So the weights are capped, and the spectral
start is led down a path of nuclear penalties, which smooth the objective.
"""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._data.mixing import persistence
from skwlra._data.scaling import WEIGHT
from skwlra._fitting.problem import Problem
from skwlra._fitting.settings import Settings
from skwlra._model.start import Start, largest_singular_value, spectral_start
from skwlra._model.stiefel import qf
from skwlra._model.transposed import other_side
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._solvers.restart import STAGE_PASSES, descend_nuclear
from skwlra._utils.typing import Array

# In entries. Below the first, passes are cheap. From the second on, they are dear and local minima
# rare. In between, annealing needs lam = 0, or entries that hardly tie the matrix together.
_SMALL, _LARGE = 25_000, 250_000
_LOOSELY_TIED = 0.5
# A row or a column costs a pass as much as a few entries do, even if it is empty.
_ENTRIES_PER_LINE = 3
# Each stage's share of the nuclear lam that removes every component, and its spare components.
# Those let a true component grow while a false one still holds its place.
_STAGES = ((1 / 8, 2), (1 / 32, 2), (1 / 256, 1), (1 / 256, 0), (1 / 2048, 0), (1 / 16384, 0))
_MOST_SPARE = max(spare for _, spare in _STAGES)
# A fit with a lower `max_iter` is meant to be short, and stages that are cut short only mislead.
_LEAST_MAX_ITER = 2 * STAGE_PASSES


@dataclass(frozen=True)
class Earlier:
    """The fitted attributes that a warm start goes on from."""

    components: Array
    singular_values: Array
    mean: Array


def _is_worth_annealing(problem: Problem, settings: Settings) -> bool:
    source, penalised = problem.objective.source, settings.lam != 0
    smooth = problem.objective.penalty_type.smooths and penalised and problem.measured.equal_weights
    size = source.size + _ENTRIES_PER_LINE * sum(source.shape)
    if (
        smooth
        or size >= _LARGE
        or not settings.polishes_rows
        or settings.max_iter < _LEAST_MAX_ITER
    ):
        return False
    return size < _SMALL or not penalised or persistence(source) > _LOOSELY_TIED


class Starter:
    """Starts of any rank for `problem.solved`."""

    def __init__(self, problem: Problem, settings: Settings, rng: np.random.Generator) -> None:
        self._problem, self._gentle, self._rng = problem, problem, rng
        source, measured = problem.objective.source, problem.measured
        if not measured.equal_weights:
            caps = WEIGHT_CAP * problem.typical_weights / measured.scaling[:, WEIGHT]
            self._gentle = Problem.of(source, settings, caps)
        self.anneals = _is_worth_annealing(problem, settings)
        self._spectral: Start | None = None
        self._largest_lam = 0.0

    def _spectral_start(self, rank: int) -> Start:
        solved, offsets = self._gentle.solved, self._gentle.solved_offsets
        if self._spectral is None or len(self._spectral.singular_values) < rank:
            # A search asks for ever larger ranks.
            width = rank if self._spectral is None else min(2 * rank, self._most_rank)
            self._spectral = spectral_start(solved, max(width, rank), offsets, self._rng)
        if self.anneals and not self._largest_lam:
            self._largest_lam = largest_singular_value(solved, offsets, self._rng)
        return self._spectral.leading(rank)

    @property
    def _most_rank(self) -> int:
        solved = self._gentle.solved
        n_rows, n_columns = solved.source.shape
        return min(n_rows, n_columns - (solved.offsets.free_direction is not None))

    def start(self, rank: int, hidden: Array | None = None) -> Start:
        """A start that has not been fitted to the solved matrix's entries at `hidden`."""
        # Without gaps or weights there is only one minimum.
        if not self.anneals or (hidden is None and self._problem.is_pca):
            return self._problem.adopted(self._spectral_start(rank), self._gentle)
        start = self._spectral_start(max(rank, min(rank + _MOST_SPARE, self._most_rank)))
        gentle = self._gentle.solved
        if hidden is not None:
            gentle = replace(gentle, source=gentle.source.hiding(hidden))
        for share, spare in _STAGES:
            lam = share * self._largest_lam
            start = descend_nuclear(gentle, start.leading(rank + spare), lam)
        return self._problem.adopted(start, self._gentle)

    def resumed(self, earlier: Earlier, rank: int, lam: float) -> Start | None:
        """An earlier fit as a start, or None if even a spectral one suits this data better."""
        problem = self._problem.with_lam(lam)
        objective, measured = problem.objective, problem.measured
        basis, offsets = earlier.components[:rank].T.astype(np.float64), problem.offsets
        values = earlier.singular_values[:rank].astype(np.float64) / measured.unit
        if len(values) < rank:
            more = spectral_start(objective, rank, offsets, self._rng)
            basis = np.column_stack([basis, more.basis[:, len(values) :]])
            values = np.append(values, more.singular_values[len(values) :])
        if objective.offsets.fits_columns:
            offsets = (earlier.mean - measured.center) / measured.scale / measured.unit
        start = Start(qf(basis), values, offsets)
        value = start.evaluate(objective).value
        fresh = self._problem.adopted(self._spectral_start(rank), self._gentle).evaluate(
            problem.solved
        )
        if value > fresh.value + objective.noise(value):
            return None
        return other_side(objective, start.point(objective)) if problem.is_transposed else start
