"""From a fitted model and its data to an objective and a point. Only this reads the model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from skwlra._data.input import read_entries, refuse_lazy
from skwlra._utils.typing import Array
from verification._fit_check.objective import Factors, Objective, Offsets
from verification._fit_check.pattern import Pattern
from verification._fit_check.penalties import Frobenius, Nuclear, Penalty

_NUMBERS = ("components_", "embedding_", "singular_values_", "mean_", "scale_", "row_offsets_")
# Beyond this multiple of the data's size, sums of a model's squares could overflow.
_ABSURD = 1e60
# A spread below this share of a column's values may be rounding, and the fit then sets it aside.
_LEAST_SPREAD = 1e-8


@dataclass(frozen=True)
class Fit:
    """What a model says of itself, beside the data. Its arrays are all float64."""

    model: Any
    pattern: Pattern
    data: Array
    weights: Array  # the user's, over their mean

    @classmethod
    def read(cls, model: Any, X: Any, weights: Any) -> "Fit":
        refuse_lazy(X, "X", "by check_fit")
        refuse_lazy(weights, "weights", "by check_fit")
        entries = read_entries(X, weights, estimator=model, absent=model.absent)
        if entries.shape != (shape := (len(model.embedding_), model.n_features_in_)):
            raise ValueError(
                f"X has shape {entries.shape}, but the model was fitted to {shape}. Pass the "
                "training data. To judge the model on other rows, use model.score(X)."
            )
        validate_data(model, X, reset=False, skip_check_array=True)
        kind = np.int32 if max(*shape, entries.size) < 2**31 else np.int64
        pattern = Pattern(entries.row_indices().astype(kind), entries.indices.astype(kind), shape)
        stored = entries.new_weights().astype(np.float64)
        return cls(model, pattern, entries.values.astype(np.float64), stored / stored.mean())

    def array(self, name: str) -> Array:
        return np.asarray(getattr(self.model, name), dtype=np.float64)

    @property
    def epsilon(self) -> float:
        """Of the precision in which the model was fitted."""
        single = any(np.asarray(getattr(self.model, name)).dtype == np.float32 for name in _NUMBERS)
        return float(np.finfo(np.float32 if single else np.float64).eps)

    @property
    def tol(self) -> float:
        """An SVD has none."""
        return 0.0 if "svd" in self.model.history_["stage"] else float(self.model.tol)

    def unusable(self) -> str | None:
        """Why the attributes describe no point at which the objective can be computed."""
        for name in (*_NUMBERS, "lam_", "objective_"):
            if not np.isfinite(self.array(name)).all():
                return f"{name} is not finite"
        if self.array("scale_").min() <= 0 or self.model.lam_ < 0:
            return "scale_ or lam_ is out of range"
        with np.errstate(all="ignore"):
            sizes = [np.abs(each).max(initial=0.0) for each in vars(self.factors).values()]
        return None if np.max(sizes) < _ABSURD else "the factors are far larger than the data"

    def _column_means(self, numbers: Array) -> Array:
        masses = self.pattern.column_sums(self.weights)
        return self.pattern.column_sums(self.weights * numbers) / np.where(masses > 0, masses, 1.0)

    def expected_scale(self) -> Array:
        """What `scale_` should be, with NaN for a column whose entries do not decide it."""
        pattern, kind = self.pattern, self.model.scale
        if kind is None:
            return np.ones(pattern.shape[1])
        with np.errstate(divide="ignore", invalid="ignore"):
            if kind == "weights":
                return np.sqrt(pattern.column_sums(None) / pattern.column_sums(self.weights))
            sizes = self._column_means(np.abs(self.data))
            shares = self.data / sizes[pattern.columns]
            deviations = shares - self._column_means(shares)[pattern.columns]
            spreads = np.sqrt(self._column_means(deviations**2))
        return np.where(spreads > _LEAST_SPREAD, spreads * sizes, np.nan)

    @cached_property
    def _centre(self) -> Array:
        """Offsets that are free, and are taken off both sides so that they cost no digits."""
        mean = np.average(self.data, weights=self.weights) if self.model.center else 0.0
        centre = np.full(self.pattern.shape[1], mean)
        if self.model.center == "columns":
            seen = self.pattern.column_sums(None) > 0
            centre[seen] = self._column_means(self.data)[seen]
        return centre

    def _scaled(self, numbers: Array) -> Array:
        return numbers / self.array("scale_")[self.pattern.columns]

    @cached_property
    def unit(self) -> float:
        """The objective's values are in this unit of the scaled data, so that none overflows."""
        centred = self._scaled(self.data - self._centre[self.pattern.columns])
        return float(np.abs(centred).max() or np.abs(self._scaled(self.data)).max() or 1.0)

    @cached_property
    def objective(self) -> Objective:
        model, scale, (m, n) = self.model, self.array("scale_"), self.pattern.shape
        values = self._scaled(self.data - self._centre[self.pattern.columns]) / self.unit
        weights = self.weights
        if model.scale == "weights":
            weights = weights * scale[self.pattern.columns] ** 2
        penalty: Penalty = Frobenius(float(model.lam_))
        if model.penalty == "nuclear" and model.lam_ > 0:
            penalty = Nuclear(float(model.lam_) / self.unit)
        rows, columns = Offsets(np.ones((n, 0))), Offsets(np.ones((m, int(bool(model.center)))))
        if model.center == "both":  # these ridges are estimated, and have no public attribute
            rows = Offsets((self._constant / scale)[:, None], model._state["row_ridge"])
            columns = replace(columns, ridge=model._state["stream"]["column_ridge"])
        return Objective(self.pattern, values, weights, penalty, rows, columns)

    @property
    def _constant(self) -> float:
        """The row offset that has length one in the scaled data."""
        scale = self.array("scale_")
        return float(scale.min() / np.linalg.norm(scale.min() / scale))

    @cached_property
    def factors(self) -> Factors:
        """The fitted matrix, with `components_` for V."""
        objective, scale = self.objective, self.array("scale_")
        Z, V = self.array("embedding_") / self.unit, self.array("components_").T
        b = self.array("row_offsets_")[:, None] / self._constant / self.unit
        mu = ((self.array("mean_") - self._centre) / scale / self.unit)[:, None]
        b, mu = b[:, : objective.row_offsets.width], mu[:, : objective.column_offsets.width]
        if self.shifts_offsets and np.isfinite(mu).all():
            shift = np.linalg.lstsq(np.hstack([V, objective.row_offsets.design]), mu)[0][:-1]
            Z, mu = Z + shift.T, mu - V @ shift
        return Factors(Z, V, b, mu)

    @property
    def shifts_offsets(self) -> bool:
        """Whether the fit moved the scores' mean into offsets that are shrunk. That is undone."""
        return bool(self.model.center == "both" and self.model.lam_ == 0)

    def solved_factors(self) -> Factors:
        """`factors`, split as when the rows were solved: by `singular_values_`."""
        at, values = self.factors, np.abs(self.array("singular_values_")) / self.unit
        lengths = np.minimum(values, _ABSURD) ** self.objective.penalty.share
        return replace(at, Z=at.Z / np.where(lengths > 0, lengths, np.inf), V=at.V * lengths)

    def per_entry(self, value: float) -> float:
        """A value of the objective as `objective_` gives it."""
        return value / len(self.data) * self.unit * self.unit
