"""Single cells of the training matrix, from what a fit keeps of its own rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._base.estimator import loaded_rows
from skwlra._data.entries import find_keys
from skwlra._data.input import read_cells, refuse_lazy
from skwlra._models.bayes.inferred import LimitedCells
from skwlra._models.bayes.linked.posterior import LinkedPosterior
from skwlra._models.bayes.posterior import Posterior
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class TrainingCells:
    """The cells (i, j), whose positions have one shape."""

    i: Array
    j: Array
    state: dict[str, Any]  # the model's

    @classmethod
    def read(
        cls, rows: Any, cols: Any, shape: tuple[int, int], state: dict[str, Any], when: str
    ) -> "TrainingCells":
        """`when` says why the positions have to be in memory."""
        for name, positions in (("rows", rows), ("cols", cols)):
            refuse_lazy(positions, name, when)
        return cls(*read_cells(rows, cols, shape), state)

    def _limited(self, posterior: Posterior) -> tuple[Array, LimitedCells]:
        """Which of them held a limit or were dropped out, and what was inferred of those."""
        stored = self.state["limited"]
        at, found = map(
            np.asarray, find_keys(stored["keys"], self.i * len(posterior.scale) + self.j)
        )
        return found, LimitedCells(**{name: field[at[found]] for name, field in stored.items()})

    def _rows(self, *others: Any) -> tuple[Any, ...]:
        """Where each cell's row is among some posteriors, those, and the same rows of `others`."""
        if (stored := self.state["rows"]) is None:
            raise ValueError(
                "This call needs the training rows' covariances, which the pickle of a fit "
                "to a Dask array does not hold. Use reconstruct(X, return_std=True)."
            )
        places, means, covariances, *loaded = loaded_rows(
            self.i, stored["means"], stored["covariances"], *others
        )
        return places, Gaussians(means, covariances), *loaded

    def given_limits(self, posterior: Posterior, means: Array) -> Array:
        """The signal's `means`, changed in place where a value is known not to have been seen."""
        found, limited = self._limited(posterior)
        means[found] = limited.means
        return means

    def deviations(self, posterior: Posterior, row_noise: Any, weights: Array | None) -> Array:
        """Of new observations with those `weights`."""
        (places, rows, row_noise), j = self._rows(row_noise), self.j
        signal = posterior.cell_variances(rows, places.ravel(), j.ravel()).reshape(j.shape)
        factors, (found, limited) = np.array(row_noise[places]), self._limited(posterior)
        signal[found], factors[found] = posterior.given_limits(
            limited, signal[found], factors[found]
        )
        return posterior.scale[j] * np.sqrt(
            signal + factors * posterior.noise_variances(j, weights)
        )

    def under_link(self, posterior: LinkedPosterior, weights: Array | None) -> tuple[Array, Array]:
        """The means and those deviations. Here the means too depend on the rows' covariances."""
        (places, rows), j = self._rows(), self.j
        found = posterior.cell_moments(rows, places.ravel(), j.ravel())
        means, signal, factors = found.reshape(3, *j.shape)
        return means, np.sqrt(signal + factors * posterior.noise_variances(j, weights))
