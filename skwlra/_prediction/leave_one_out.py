"""What follows from predicting each entry from the rest of its row: scores and residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.output import as_dense
from skwlra._data.source import Block, Source
from skwlra._robust.scale import MEDIAN_SIZE
from skwlra._utils.typing import Array

# A robust score counts an error for at most this many robust deviations of all the errors.
_CAP = 3.0
_SAMPLED_CELLS, _LEAST_SAMPLED_ROWS = 2_000_000, 2000


class Errors(NamedTuple):
    """Of the entries that hold values, and no limits."""

    errors: Array  # in the data's unit
    deviations: Array  # that the model expects of them


@dataclass(frozen=True)
class LeaveOneOut:
    """Its methods take a part of a source, and it is fit for pickling."""

    # Given the unit of the weights, this makes the function for a block's entries.
    prepare: Callable[[Any], Callable[[Entries], Errors]]
    weight_unit: float | Array

    def _by_block(self, part: Source, function: Callable[[Entries, Errors], Array]) -> Array:
        errors_of = self.prepare(self.weight_unit)

        @np.errstate(over="ignore", invalid="ignore")  # callers refuse what is not finite
        def on_block(block: Block) -> Array:
            return function(block.own_entries.exact(), errors_of(block.own_entries))

        return np.concatenate(list(part.map(on_block)))

    def residuals(self, part: Source) -> Array:
        """Each error over its deviation."""
        residuals = self._by_block(part, lambda _, found: found.errors / found.deviations)
        if not np.isfinite(residuals).all():
            raise ValueError(
                "The residuals overflow. Check that X and its weights are in the units of the "
                "training data."
            )
        return residuals

    def dense_residuals(self, part: Source) -> Array:
        return as_dense(part.entries.exact(), self.residuals(part), np.nan)

    def mean_squares(self, part: Source) -> Array:
        """Of each row's residuals, as a column."""
        entries = part.entries.exact()
        sums = entries.row_sums(self.residuals(part) ** 2)
        return (sums / np.maximum(np.diff(entries.indptr), 1))[:, None]

    def robust_cap(self, source: Source) -> float:
        """In deviations, from the rows themselves, so that it is fair to any model's own scale."""
        sample = source.some_rows(max(_SAMPLED_CELLS // source.shape[1], _LEAST_SAMPLED_ROWS))
        sizes = np.abs(self.residuals(sample))
        sizes = sizes[sizes > 0]
        return _CAP * float(np.median(sizes)) / MEDIAN_SIZE if len(sizes) else np.inf

    def sums(self, part: Source, cap: float) -> Array:
        """Each row's Σ w·e² and Σ w, for the user's weights up to one common factor."""
        importance = np.broadcast_to(self.weight_unit / np.max(self.weight_unit), part.shape[1])

        def sums(entries: Entries, found: Errors) -> Array:
            weights = entries.new_weights() * importance[entries.indices]
            squares = np.fmin(np.abs(found.errors), cap * found.deviations) ** 2
            squares[np.isnan(found.errors)] = np.inf
            return np.column_stack([entries.row_sums(weights * squares), entries.row_sums(weights)])

        return self._by_block(part, sums)
