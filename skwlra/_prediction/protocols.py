"""What a fitted model offers for any rows. The estimators' methods and the imputer use only this.

A `weight_unit` turns the weights that a source stores into the user's: one number, or one for each
column.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._prediction.leave_one_out import Errors
from skwlra._utils.typing import Array


class RowModel(Protocol):
    """A fitted model's answer to rows. It holds plain arrays, so it can be sent to workers."""

    def transform(self, source: Source, weight_unit: float | Array) -> Any:
        """Each row's scores, lazily if the source is lazy."""

    def reconstruct(self, part: Source, weight_unit: float | Array) -> Array:
        """The model's value for every cell of some rows in memory."""


class PosteriorModel(RowModel, Protocol):
    """A `RowModel` that also knows how uncertain it is. It models (x − `center`) / `scale`."""

    @property
    def rank(self) -> int: ...

    @property
    def center(self) -> Array: ...

    @property
    def scale(self) -> Array: ...

    @property
    def usual_weights(self) -> Array:
        """Each column's mean training weight."""

    @property
    def trusted_radii(self) -> Array:
        """The distance from each column's centre within which its loadings are known."""

    def noise_variances(self, columns: Array, weights: Array | None) -> Array:
        """Of new observations with these weights, or with the usual ones, for the scaled data."""

    def prior_loadings(self) -> tuple[Array, Array]:
        """The scaled columns' loadings on a row's white unknowns, and their remaining variances."""

    def explained_shares(self) -> Array:
        """The share of each column's variance that the rest of a complete row predicts."""

    def t_ratios(self) -> Array:
        """The size of each column's loadings, over that of their standard errors."""

    def without_conflicts(self, part: Source, weight_unit: float | Array) -> Source:
        """The rows, with less weight on entries that contradict one another."""

    def working(self, part: Source, weight_unit: float | Array) -> Source:
        """The Gaussian entries that stand for the rows, with their limits and outliers."""

    def means_and_working(self, part: Source, weight_unit: float | Array) -> tuple[Array, Source]:
        """What `reconstruct` gives, and the `working` entries without conflicts, in one solve."""

    def errors_of(self, weight_unit: float | Array) -> Callable[[Entries], Errors]:
        """The function that predicts each entry from the rest of its row."""

    def moments(self, part: Source, weight_unit: float | Array) -> tuple[Array, Array]:
        """The mean and the variance of a new observation of every cell."""

    def coordinates(self, part: Source, weight_unit: float | Array) -> Array:
        """Scores whose distances are those of the rows' scaled signals."""

    def draw(
        self,
        part: Source,
        weight_unit: float | Array,
        bounds: list[Array] | None,
        rng: np.random.Generator,
    ) -> Array:
        """A new observation of every cell, within any `bounds` of the columns."""


class Learner(Protocol):
    """Fits further posteriors, for an estimator that compares or mixes several."""

    @property
    def holes_are_random(self) -> bool:
        """Whether a hole says nothing of its value."""

    def fit(
        self, source: Source, most_rank: int, max_iter: int, tol: float, *, related: bool
    ) -> PosteriorModel:
        """A Gaussian model with column offsets. `vars` gives its state as plain arrays.

        Short columns borrow from the others only if all are `related`, by a unit and an origin.
        """

    def fit_logistic(self, source: Source, most_rank: int, tol: float) -> RowModel:
        """A model of shares from 0 to 1, whose `reconstruct` gives chances. Its state is `vars`."""

    def refit(self, like: RowModel, source: Source, tol: float) -> RowModel:
        """A model `like` the estimator's or a logistic one, to no less than `tol`.

        It takes only the rank from that model, so it knows nothing of entries that are hidden.
        """

    def restored(self, state: dict[str, Any]) -> PosteriorModel:
        """The model of which that is the state."""
