"""Drawing rows with replacement, and what the refits to them add up to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._utils.checks import check_number
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import child_generators
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# Of two factors' contributions, as in the US EPA's PMF 5.
_LEAST_CORRELATION = 0.6


@dataclass(frozen=True)
class Bootstrap:
    """What a model's `bootstrap` returns."""

    components: Array
    correlations: Array
    # A non-negative factor that was not found is paired with some other factor.
    counts_only_found: bool = True

    @property
    def found(self) -> Array:
        return self.correlations >= _LEAST_CORRELATION

    @property
    def found_share(self) -> Array:
        return self.found.mean(axis=0)

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """On average, the i-th of n draws has i/(n + 1) of their distribution below it."""
        tail = (1 - check_number("level", level, most=1.0)) / 2
        if 0 < tail * (len(self.components) + 1) < 1 - 1e-9:
            warn_caller(
                f"An interval at the level {level:g} needs {1 / tail - 1:.0f} resamples, and there "
                f"are {len(self.components)}, so it is too narrow. Raise n_resamples.",
                UserWarning,
            )
        counted = self.found | ~self.found.any(axis=0) | (not self.counts_only_found)
        ends = [
            np.quantile(self.components[rows, factor], [tail, 1 - tail], axis=0, method="weibull")
            for factor, rows in enumerate(counted.T)
        ]
        low, high = np.stack(ends, axis=1)
        return low, high


@dataclass(frozen=True)
class Resampling:
    """What the user asked of `bootstrap`."""

    count: int
    block: int
    rng: np.random.Generator
    bar: ProgressBar

    def rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Runs of `block` rows, which wrap around so that every row is as likely as any other.

        This is the circular block bootstrap of Politis and Romano (1992).
        """
        starts = rng.choice(n_rows, (-(-n_rows // self.block), 1))
        return (starts + np.arange(self.block)).ravel()[:n_rows] % n_rows

    def repeat(
        self, refit: Callable[[np.random.Generator], tuple], count: int, threads: Threads
    ) -> list[Any]:
        """Each item that `refit` returns, stacked over `count` calls."""
        results = []
        for result in threads.map(refit, child_generators(self.rng, count)):
            results.append(result)
            self.bar.advance("")
        return [np.array(items) for items in zip(*results, strict=True)]
