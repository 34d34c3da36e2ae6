"""From data and settings to the objective that is solved."""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._objective import Objective
from skwlra._offsets import fit_offsets
from skwlra._settings import Settings
from skwlra._solvers.start import Start, spectral_start
from skwlra._source import Source
from skwlra._standardization import standardize
from skwlra._transposed import can_transpose, transposed
from skwlra._typing import Array

# Beyond this the fit is zero to all purposes, and squared scores would underflow.
_LARGEST_LAM = 1e15


def make_objective(blocks: Source, settings: Settings) -> tuple[Objective, Array]:
    """The objective with lam still zero, and the column offsets of a fit without components."""
    standardization = standardize(blocks, settings.center, settings.scale)
    shrinkage, offsets = None, np.zeros(blocks.shape[1])
    if settings.center == "both":
        shrinkage, offsets = fit_offsets(blocks, standardization)
    nuclear, fits_offsets = settings.penalty == "nuclear", settings.center is not None
    return Objective(blocks, standardization, 0.0, nuclear, fits_offsets, shrinkage), offsets


@dataclass(frozen=True)
class Problem:
    """The user's objective, and the one that solvers get: the same, or its transpose."""

    objective: Objective
    solved: Objective
    turned: bool
    offsets: Array  # of the user's columns, in a fit without components

    @classmethod
    def of(cls, source: Source, settings: Settings) -> "Problem":
        objective, offsets = make_objective(source, settings)
        second_order = settings.polish == "gauss-newton" or settings.lam == 0
        # Pure SGD, and batches of a given size, are promises about rows.
        turned = settings.polishes_rows and settings.batch_size is None
        turned = turned and can_transpose(objective, settings.rank, second_order=second_order)
        return cls(objective, transposed(objective) if turned else objective, turned, offsets)

    @property
    def lam_unit(self) -> float:
        """What turns the solvers' lam into the user's."""
        return self.objective.standardization.unit if self.objective.nuclear else 1.0

    def solvers_lam(self, lam: float) -> float:
        return min(lam / self.lam_unit, _LARGEST_LAM)

    def solvers_positions(self, positions: Array) -> Array:
        """Where the solved matrix has the entries at sorted `positions` of the user's."""
        if not self.turned:
            return positions
        rows, columns, _ = self.objective.blocks.locate(positions)
        turned = self.solved.in_memory.entries
        cells = turned.row_indices() * turned.n_columns + turned.indices
        return np.searchsorted(cells, np.sort(columns * turned.n_columns + rows))

    def with_lam(self, lam: float) -> "Problem":
        """The problem at the user's `lam`."""
        objective, solved = (
            replace(side, lam=self.solvers_lam(lam)) for side in (self.objective, self.solved)
        )
        return replace(self, objective=objective, solved=solved)

    def spectral_start(self, rank: int, rng: np.random.Generator) -> Start:
        offsets = np.zeros(self.solved.blocks.shape[1]) if self.turned else self.offsets
        return spectral_start(self.solved, rank, offsets, rng)
