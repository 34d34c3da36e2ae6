"""How many rows each step of the SGD sees, and how far it may trust them."""

import math
from dataclasses import dataclass

from skwlra._optim.objective import Objective

# What the first batch needs to be more signal than noise, and to repay the work of a step.
_ENTRIES_PER_UNKNOWN, _LEAST_ENTRIES = 4, 20_000
# On Dask each batch reads every chunk, so a pass should not have very many.
_MOST_BATCHES = 256
# A step that leaves more than this of the squared gradient has met the noise of its batch.
_STILL_FALLING = 0.5


@dataclass
class EqualBatches:
    """Those of a given `batch_size`. They double with each pass."""

    rows: int
    n_rows: int

    @property
    def are_partial(self) -> bool:
        return self.rows < self.n_rows

    def take(self, left: int) -> tuple[int, float]:
        """The next batch's rows out of those `left`, and the share of a full step that it gets."""
        count = -(-left // -(-left // self.rows))  # so that the last is no stub
        return count, math.sqrt(count / self.n_rows)

    def observe(self, squared_norm: float) -> None:
        """Take note of the latest batch's squared gradient."""

    def end_pass(self) -> None:
        self.rows *= 2


@dataclass
class GrowingBatches(EqualBatches):
    """These also double within a pass, as soon as their noise hides the gradient.

    From then on each batch is as large as all before it, and takes half a step. For a quadratic
    objective that is recursive least squares, which ends at the optimum of all the rows seen.
    """

    _noise: float = math.inf

    @classmethod
    def for_(cls, objective: Objective, rank: int, seen_rows: int) -> "GrowingBatches":
        """`seen_rows` are those that the start has been fitted to."""
        (n_rows, n_columns), n_entries = objective.source.shape, objective.source.size
        entries = max(_ENTRIES_PER_UNKNOWN * n_columns * rank, _LEAST_ENTRIES)
        share = max(entries / n_entries, 1 / _MOST_BATCHES)
        return cls(max(math.ceil(share * n_rows), seen_rows), n_rows)

    @property
    def are_partial(self) -> bool:
        return 4 * self.rows <= self.n_rows

    def take(self, left: int) -> tuple[int, float]:
        count = self.rows if 2 * left > 3 * self.rows else left
        return count, count / (count + self.rows)

    def observe(self, squared_norm: float) -> None:
        # Where the gradient is all noise, this product does not depend on the batch's size.
        before, self._noise = self._noise, squared_norm * self.rows
        if self._noise > _STILL_FALLING * before:
            self.rows *= 2
