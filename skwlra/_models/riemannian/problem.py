"""From data and settings to the objective that is solved."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skwlra._data.source import Source
from skwlra._data.standardization import Measured, standardize
from skwlra._models.riemannian.light_entries import LightEntries
from skwlra._models.riemannian.settings import Settings
from skwlra._optim.linked import LinkedObjective
from skwlra._optim.losses import Squared
from skwlra._optim.objective import Objective
from skwlra._optim.offsets import fit_offsets
from skwlra._optim.penalties import PENALTIES
from skwlra._optim.penalties.base import LARGEST_LAM
from skwlra._optim.point import Point
from skwlra._optim.start import Start
from skwlra._optim.transposed import can_transpose, transposed
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class Problem:
    """The user's objective, at first squared and with lam = 0, and the one that solvers get."""

    objective: Objective
    measured: Measured  # the objective's standardization
    is_transposed: bool
    offsets: Array  # of the user's columns, in a fit without components
    offsets_loss: float  # of that fit

    @classmethod
    def of(cls, source: Source, settings: Settings, caps: Array | None = None) -> "Problem":
        if settings.likelihood:
            penalty = PENALTIES[settings.penalty]
            linked = LinkedObjective.of(source, settings.likelihood, settings.center, penalty)
            plain = Point.of(np.eye(source.shape[1], 1), np.zeros(source.shape[1]))
            loss = linked.with_lam(LARGEST_LAM).evaluate(plain).loss
            return cls(linked, linked.standardization, False, plain.offsets, loss)
        measured = standardize(source, settings.center, settings.scale, caps)
        offsets, column_offsets, loss = fit_offsets(source, measured, settings.center)
        objective = Objective(
            source, measured, Squared(), offsets, PENALTIES[settings.penalty], 0.0
        )
        second_order = settings.polish == "gauss-newton" or settings.lam == 0
        # Pure SGD, and batches of a given size, are promises about rows.
        may = settings.polishes_rows and settings.batch_size is None
        transpose = may and can_transpose(objective, settings.rank, second_order=second_order)
        return cls(objective, measured, transpose, column_offsets, loss)

    @cached_property
    def solved(self) -> Objective:
        return transposed(self.objective) if self.is_transposed else self.objective

    @cached_property
    def light_entries(self) -> LightEntries:
        return LightEntries.of(self.objective.source, self.measured)

    @property
    def typical_weights(self) -> Array:
        return self.light_entries.typical_weights

    @property
    def is_even(self) -> bool:
        """Whether every cell has the same squared loss. There is then only one minimum."""
        objective = self.objective
        return objective.loss.is_squared and objective.density == 1 and self.measured.equal_weights

    @property
    def is_pca(self) -> bool:
        """Whether an SVD solves it at lam = 0."""
        return self.is_even and not self.objective.offsets.row_ridges

    @property
    def needs_no_penalty(self) -> bool:
        return self.is_even and self.objective.penalty_type.only_shrinks

    @property
    def lam_unit(self) -> float:
        """What turns the solvers' lam into the user's."""
        return self.measured.unit**self.objective.penalty_type.lam_power

    def solvers_lam(self, lam: float) -> float:
        return min(lam / self.lam_unit, LARGEST_LAM)

    def solvers_positions(self, positions: Array) -> Array:
        """Where the solved matrix has the entries at sorted `positions` of the user's."""
        if not self.is_transposed:
            return positions
        rows, columns, _ = self.objective.source.locate(positions)
        solved = self.solved.source.entries
        return np.sort(solved.find(columns, rows)[0])

    def with_lam(self, lam: float) -> "Problem":
        """The problem at the user's `lam`."""
        changed = replace(self, objective=self.objective.with_lam(self.solvers_lam(lam)))
        # The transposed copy is dear, and does not depend on lam.
        vars(changed)["solved"] = self.solved.with_lam(changed.objective.lam)
        return changed

    @property
    def solved_offsets(self) -> Array:
        """Those of the solved matrix's columns, in a fit without components."""
        return np.zeros(self.solved.source.shape[1]) if self.is_transposed else self.offsets

    def adopted(self, start: Start, origin: "Problem") -> Start:
        """A start of another problem with the same columns, in the units of this one."""
        if origin is self:
            return start
        theirs, ours = origin.measured, self.measured
        ratios = (theirs.scale * theirs.unit) / (ours.scale * ours.unit)
        if self.is_transposed:  # the columns that were rescaled are the solved rows
            sizes = start.singular_values * np.sqrt(np.mean(ratios**2))
            return replace(start, singular_values=sizes)
        basis, triangle = np.linalg.qr(start.basis * ratios[:, None])
        rotation, sizes, _ = np.linalg.svd(triangle * start.singular_values)
        offsets = start.offsets * ratios + (theirs.center - ours.center) / (ours.scale * ours.unit)
        return Start(basis @ rotation, sizes, offsets)
