"""Counting the passes of an iterative fit, recording them, and deciding when to stop."""

import math
import time
from typing import Any

import numpy as np

from skwlra._utils.typing import Array


class Monitor:
    """One fit's budget of passes, its history, and the rule that ends it.

    `tol` has one meaning for every model and every size of data: a fit has converged when the
    gain that is estimated to be left is at most `tol` times the size of its objective.
    """

    def __init__(self, max_iter: int, tol: float) -> None:
        self.max_iter, self.tol = max_iter, tol
        self.converged = False
        self.remaining = math.inf  # the latest estimate, as a share of the objective's size
        self._costs: list[float] = []
        self._rows: list[dict[str, Any]] = []
        self._started = time.perf_counter()

    @property
    def n_iter(self) -> int:
        return len(self._rows)

    @property
    def passes_left(self) -> int:
        return self.max_iter - self.n_iter

    @property
    def running(self) -> bool:
        return not self.converged and self.passes_left > 0

    def log(self, cost: float | None, **columns: Any) -> None:
        """Count a pass that ended at this value of what is minimised, with its row of history.

        None is for a pass that was spent on a side trial, and says nothing of the trend.
        """
        self._costs += [] if cost is None else [cost]
        self._rows.append(columns | {"seconds": time.perf_counter() - self._started})

    def forget_trend(self) -> None:
        """After a jump, such as to another rank, earlier gains say nothing of later ones."""
        self._costs = self._costs[-1:]

    def extrapolated_gain(self, rounding: float = 0.0) -> float:
        """What further passes would gain, if their gains went on shrinking as they have.

        This is Aitken's extrapolation. It is made over quarters of the passes, which evens out
        momentum and rejected steps, and over eighths, which notices sooner that a descent has
        slowed, and the larger counts. It is infinite until there are three passes. Gains that
        hardly shrink are taken to go on for as many passes as there have been, unless they are
        within `rounding`.
        """
        if len(self._costs) < 3:
            return math.inf
        return max(self._aitken(max(len(self._costs) // parts, 1), rounding) for parts in (4, 8))

    def _aitken(self, window: int, rounding: float) -> float:
        first, middle, last = self._costs[-1 - 2 * window :: window]
        earlier, later = abs(first - middle), max(abs(middle - last) - rounding, 0.0)
        windows = later / (earlier - later) if later < earlier else math.inf
        return later * min(windows, len(self._costs) / window)

    def stop_if_below(self, gain: float, size: float, rounding: float = 0.0) -> None:
        """Set `converged`, from the `gain` that is left. `rounding` is a gain that cannot show."""
        self.remaining = min(gain / size, 1.0) if size > 0 else 0.0
        self.converged = bool(gain <= self.tol * size + rounding)

    def history(self) -> dict[str, Array]:
        return {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}
