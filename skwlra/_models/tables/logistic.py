"""A logistic model of the two-valued columns, whose chances are averaged with their other fills."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._models.tables.linear import TRIAL_TOL
from skwlra._prediction.protocols import Learner, PosteriorModel, RowModel
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class TwoValued:
    """Some of the model's columns, read as answers of yes or no. Stored by field."""

    columns: Array
    lows: Array
    highs: Array
    full_weights: Array  # in the user's unit, what counts as one whole answer

    @classmethod
    def of(cls, entries: Entries, candidates: Array, weights: Array) -> "TwoValued":
        """Those of the `candidates`, which have at most two values, that have both."""
        values, lows, highs = entries.values, *np.outer([np.inf, -np.inf], np.ones(len(weights)))
        np.minimum.at(lows, entries.indices, values.astype(np.float64))
        np.maximum.at(highs, entries.indices, values.astype(np.float64))
        at = np.flatnonzero(candidates & (lows < highs))
        return cls(at, lows[at], highs[at], weights[at])

    def answers(self, entries: Entries, weight_unit: float | Array) -> Entries:
        """A new value between the two is a share, and one beyond them counts as the nearer."""
        units = np.broadcast_to(weight_unit, entries.n_columns)[self.columns] / self.full_weights
        own = entries.exact().take_columns(self.columns)
        at = own.indices
        with np.errstate(over="ignore"):
            shares = np.clip((own.values - self.lows[at]) / (self.highs - self.lows)[at], 0, 1)
            weights = np.clip(own.new_weights() * units[at], np.finfo(np.float32).tiny, 1)
        return Entries(own.indptr, at, shares, weights, own.n_columns)

    def values(self, chances: Array) -> Array:
        return self.lows + (self.highs - self.lows) * chances


@dataclass(frozen=True)
class Logistic:
    two_valued: TwoValued
    posterior: RowModel
    weights: Array  # of its fills in each of those columns

    @classmethod
    def fit(
        cls, two_valued: TwoValued, source: Source, learner: Learner, linear: PosteriorModel
    ) -> "Logistic":
        """The `linear` model bounds the rank, since it also spends components on the link."""
        answers = source.transformed(two_valued.answers, source.weight_unit)
        posterior = learner.fit_logistic(answers, linear.rank, TRIAL_TOL)
        return cls(two_valued, posterior, np.ones(len(two_valued.columns)))

    @classmethod
    def of(cls, stored: dict[str, Any], learner: Learner) -> "Logistic":
        posterior = learner.restored(stored["posterior"])
        return cls(TwoValued(**stored["two_valued"]), posterior, stored["weights"])

    @property
    def stored(self) -> dict[str, Any]:
        parts = {"two_valued": vars(self.two_valued), "posterior": vars(self.posterior)}
        return parts | {"weights": self.weights}

    def refitted(self, source: Source, learner: Learner) -> "Logistic":
        answers = source.transformed(self.two_valued.answers, source.weight_unit)
        return replace(self, posterior=learner.refit(self.posterior, answers, TRIAL_TOL))

    def blended(self, matrix: Array, part: Source, weight_unit: float | Array) -> Array:
        """The `matrix` of the other models' values, with its own share in the holes."""
        own, entries = self.two_valued, part.entries
        holes = as_dense(entries, np.zeros(entries.size, bool), True)[:, own.columns]
        weights = self.weights * holes
        if not len(rows := np.flatnonzero(weights.any(axis=1))):
            return matrix
        answers = source_of(own.answers(entries.take_rows(rows), weight_unit), part.threads)
        fills, cells = (
            own.values(self.posterior.reconstruct(answers, 1.0)),
            np.ix_(rows, own.columns),
        )
        others, weights, matrix = matrix[cells], weights[rows], matrix.copy()
        mixed = weights * fills + (1 - weights) * np.clip(others, own.lows, own.highs)
        matrix[cells] = np.where(weights > 0, mixed, others)
        return matrix
