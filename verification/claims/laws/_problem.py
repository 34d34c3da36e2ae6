"""A problem whose gaps have known values."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from verification._literal import Array


@dataclass(frozen=True)
class Rows:
    """Every cell's value and weight, and the cells that an estimator may see."""

    values: Array
    seen: Array
    weights: Array | None = None
    labels: Array | None = None  # each row's level of a category, for the imputer
    labelled: Array | None = None  # the rows whose level is seen

    @property
    def X(self) -> Array:
        return np.where(self.seen, self.values, np.nan)

    @property
    def W(self) -> Array:
        return np.ones(self.values.shape) if self.weights is None else self.weights

    def take(self, rows: Any = slice(None), columns: Any = slice(None)) -> Self:
        cells = self.values, self.seen, self.weights
        parts: list[Any] = [part if part is None else part[rows][:, columns] for part in cells]
        parts += [part if part is None else part[rows] for part in (self.labels, self.labelled)]
        return type(self)(*parts)

    def means(self, weighted: bool = True) -> Array:
        """Each column's mean entry, or NaN."""
        weights = self.seen * (self.W if weighted else 1.0)
        with np.errstate(invalid="ignore"):
            return (weights * self.values).sum(axis=0) / weights.sum(axis=0)


@dataclass(frozen=True)
class Problem:
    train: Rows
    new: Rows  # further rows of the same population, with gaps of the same shape
    spread: Array  # each column's standard deviation, at its median noise
    rank: int  # the one to ask for, which need not be the truth's
    kind: dict[str, str]

    @property
    def is_served(self) -> bool:
        """Whether the fit sees no gap, and is judged on those of the new rows."""
        return self.kind["holes"] == "after the fit"

    @property
    def judged(self) -> Rows:
        return self.new if self.is_served else self.train

    @property
    def description(self) -> str:
        kinds = (f"{name}: {value}" for name, value in self.kind.items() if value != "none")
        return "{}x{}, rank {}, {}".format(*self.train.values.shape, self.rank, ", ".join(kinds))

    def with_train(self, **changes: Any) -> Self:
        return replace(self, train=replace(self.train, **changes))

    def with_columns(self, columns: Array) -> Self:
        train, new = (rows.take(columns=columns) for rows in (self.train, self.new))
        return replace(self, train=train, new=new, spread=self.spread[columns])

    def mapped(self, scale: Any, shift: Any) -> Self:
        """The same problem in other units."""
        train, new = (replace(r, values=scale * r.values + shift) for r in (self.train, self.new))
        return replace(self, train=train, new=new, spread=scale * self.spread)
