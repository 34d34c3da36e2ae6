"""The adaptive SGD on batches of rows that are seen once: `partial_fit`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._data.scaling import make_scaling
from skwlra._data.source import Source
from skwlra._data.standardization import Standardization, moments_of
from skwlra._models.riemannian.adaptive import StepRule
from skwlra._models.riemannian.chi_squared import chi_squared
from skwlra._models.riemannian.early_rows import EarlyRows
from skwlra._models.riemannian.factors import (
    SolvedFactors,
    gains_below,
    gains_of,
    last_pass,
    row_model,
    score_sum,
)
from skwlra._models.riemannian.familiar_rows import rows_by_count
from skwlra._models.riemannian.fit import Fit
from skwlra._models.riemannian.robust import pooled_loss
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.stream_columns import (
    deviation_ratios,
    pooled_means,
    with_new_columns,
)
from skwlra._models.riemannian.stream_lam import lam_for_gaps, revised_lam
from skwlra._models.riemannian.stream_outliers import Spread
from skwlra._optim.metric import Metric
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.offsets import Offsets, Variances, offset_direction
from skwlra._optim.penalties import Frobenius
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.start import Start
from skwlra._optim.stiefel import qf
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._selection.search import CLEAR, SETTLED
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array, Seed

# On each batch. One is too timid where weights are steep or entries few, and many fit its noise.
_STEPS = 4
_MOST_HALVINGS = 20


def _fixed_settings(settings: Settings) -> dict[str, Any]:
    names = ("penalty", "loss", "center", "scale", "solver")
    return {"n_components": settings.rank} | {name: getattr(settings, name) for name in names}


@dataclass(frozen=True)
class Stream:
    """What the metric and the step rule remember of all rows so far. Its fields are stored."""

    settings: dict[str, Any]
    lam: float
    column_ridge: float | None
    rule: dict[str, float]
    first_loss: float  # the objective for each entry, in the fit that began the stream
    n_rows: int
    n_observed: int
    energies: Array  # the diagonal of ZᵀZ, about the scores' mean if there are offsets
    loads: Array  # the leverage sums of an `Evaluation`
    masses: Array
    losses: Array  # that of the offsets alone, then what each component takes off
    variances: Array | None = None  # the offsets' `Variances`
    drift: Array | float = 0.0  # the mean of the fitted rows, less the offsets
    rows_by_count: Array | float = 0.0  # of their entries
    # The columns' weighted means, and their loss. None unless those are the best offsets alone.
    means: Array | None = None
    means_loss: float = np.inf
    spread: dict[str, Array] | None = None  # None after `fit`
    early_rows: EarlyRows | None = None  # the same, and once they have been enough

    @classmethod
    def of(cls, state: dict[str, Any]) -> "Stream":
        early = state["early_rows"]
        return cls(**state["stream"], early_rows=early and EarlyRows(**early))

    @property
    def state(self) -> dict[str, Any]:
        """Its part of a model's state."""
        fields = dict(vars(self))
        early = fields.pop("early_rows")
        return {"stream": fields, "early_rows": early and vars(early)}

    @property
    def n_filled_rows(self) -> int:
        return self.n_rows - int(np.ravel(self.rows_by_count)[0])

    @property
    def offset_variance(self) -> float:
        """Of the rows' offsets, or zero if it is not known."""
        return 0.0 if self.variances is None else float(self.variances[0])

    @property
    def density(self) -> float:
        """The mean weight of a cell, in the rows that have entries."""
        return float(self.masses[0].mean()) / self.n_filled_rows

    @classmethod
    def after(cls, fit: Fit, settings: Settings, before: "Stream | None" = None) -> "Stream":
        """The stream that a fit begins, or that goes on from a fit to the rows of `before`."""
        objective, factors = fit.problem.objective, fit.factors
        offsets, masses = objective.offsets, objective.standardization.masses
        ridge = float(offsets.column_ridge) if offsets.row_ridges else None
        (n_rows, n_columns), rank = objective.source.shape, len(factors.singular_values)
        # A stream keeps its components by size.
        order = np.argsort(-factors.singular_values, kind="stable")
        is_plain = settings.center == "columns" and objective.loss.is_squared
        spread, early_rows = None if before is None else before.spread, None
        if settings.first_batch:
            if spread is None and not settings.is_robust:
                stored = objective.source.without_zeros().entries
                spread = vars(Spread.unknown(n_columns).watch(stored, n_rows))
            early_rows = EarlyRows.after(objective.source, rank)
        return cls(
            settings=_fixed_settings(settings) | {"n_components": rank},
            lam=float(objective.lam),
            column_ridge=ridge,
            variances=None if offsets.variances is None else np.array(offsets.variances),
            rule=vars(StepRule(float(fit.run.kappa), float(fit.run.alpha), settings.epsilon)),
            first_loss=float(fit.end.value + objective.rounding_floor) / objective.source.size,
            n_rows=n_rows,
            n_observed=objective.source.size,
            energies=(factors.singular_values.astype(np.float64) / factors.model.unit) ** 2,
            loads=fit.end.leverage_sums,
            masses=masses,
            losses=factors.offsets_only_loss
            * np.append(1.0, factors.explained_variance_ratio[order]),
            rows_by_count=rows_by_count(objective.source),
            means=objective.standardization.center if is_plain else None,
            means_loss=fit.problem.offsets_loss if is_plain else np.inf,
            spread=spread,
            early_rows=early_rows,
        )

    def check_unchanged(self, settings: Settings, lam: float) -> None:
        before = self.settings | {"lam": lam}
        now = _fixed_settings(settings) | {"lam": lam if settings.lam is None else settings.lam}
        if settings.share is not None:  # the first batch has decided the rank
            del now["n_components"]
        for name, value in now.items():
            if value != before[name]:
                raise ValueError(
                    f"partial_fit goes on from a fit with {name}={before[name]!r}, but "
                    f"{name} is now {value!r}. Set it back, or start afresh with a clone."
                )

    def _spread(self, model: RidgeModel) -> Spread:
        if self.spread is not None:
            return Spread(**self.spread)
        variances = self.energies @ model.components**2 / self.n_rows + self.first_loss
        deviations = np.sqrt(variances) * model.scale * model.unit
        return Spread.of_normal(model.mean, deviations * (self.masses[0] > 0))

    def _watched(self, model: RidgeModel, batch: Source) -> dict[str, Array] | None:
        """A robust loss needs no warning of wild values."""
        if not model.loss.is_squared:
            return None
        n_rows = self.n_rows + batch.shape[0]
        return vars(self._spread(model).watch(batch.without_zeros().entries, n_rows))

    def _standardized_for(
        self, model: RidgeModel, batch: Source, weight_unit: float | Array
    ) -> tuple["Stream", RidgeModel]:
        """With the batch's columns, and with standard deviations that count it too.

        Those stay as they are if there are no means.
        """
        center, kind = self.settings["center"], self.settings["scale"]
        if (is_new := (self.masses[0] == 0) & (batch.column_counts > 0)).any():
            model = with_new_columns(model, batch, is_new, center, kind)
        if kind != "std" or center is None:
            return self, model
        ratios = deviation_ratios(model, batch, weight_unit, self.masses[0])
        spread = (model.components / ratios).T * np.sqrt(self.energies)
        basis, values, _ = np.linalg.svd(spread, full_matrices=False)
        stream = replace(self, energies=values**2, drift=self.drift / ratios)
        return stream, replace(model, components=basis.T, scale=model.scale * ratios)

    def _objective(
        self, model: RidgeModel, batch: Source, weight_unit: float | Array
    ) -> tuple[Objective, Point, Array]:
        """The batch's share of the objective of all rows so far, the point, and its moments."""
        share = batch.shape[0] / (self.n_rows + batch.shape[0])
        mean, scale = model.mean.astype(np.float64), model.scale.astype(np.float64)
        center, offsets = mean, Offsets(self.settings["center"] is not None)
        if self.column_ridge is not None and model.row_ridge is not None:
            center = np.full_like(mean, np.median(mean))
            direction = offset_direction(scale)[0]
            offsets = Offsets(True, direction, model.row_ridge, share * self.column_ridge)
            if self.variances is not None and model.loss.is_squared:  # the ridges then follow lam
                whole = Variances(*self.variances)
                offsets = replace(offsets, variances=whole._replace(columns=whole.columns / share))
        scaling = make_scaling(center, 1 / (scale * model.unit), model.weight_factors * weight_unit)
        [moments] = batch.sum(moments_of, scaling)
        if not moments[:, [2, 4]].max() < np.finfo(batch.dtype).max ** 0.5:
            raise ValueError(
                "X or its weights are too large for this model. Check that they are in the units "
                "of the first batch."
            )
        masses = share * (self.masses + moments[:, 1:3].T)
        known = Standardization(
            center, scale, model.unit, scaling, model.weight_factors, moments[:, 0], masses
        )
        objective = Objective(batch, known, model.loss, offsets, Frobenius, self.lam)
        basis = qf(model.components.T.astype(np.float64))
        return objective, Point.of(basis, (mean - center) / (scale * model.unit)), moments

    def advance(
        self, model: RidgeModel, batch: Source, weight_unit: float | Array, *, chooses_lam: bool
    ) -> tuple["Stream", SolvedFactors, Progress]:
        """A few steps, in the metric of all rows so far."""
        watched = replace(self, spread=self._watched(model, batch))
        stream, model = watched._standardized_for(model, batch, weight_unit)
        return stream._steps(model, batch, weight_unit, chooses_lam)

    def _first_lam(self, batch: Objective, here: Evaluation) -> float:
        """From which to look for a better one, or zero if the batch casts no doubt on the present.

        A lam that no longer suits shows in a batch that fits twice as badly as the first. A weak
        one may be too small for rows that are shorter than those so far, which fit all too well.
        If they are few, that only shows in a component with twice its usual variance.
        """
        size, (height, width) = batch.source.size, batch.source.shape
        variances, weak = self.energies / self.n_rows, SETTLED * batch.density
        is_exposed = self.lam < weak and size < height * width
        is_worse = self.lam > 0 and here.value > 2 * self.first_loss * size
        is_emptier = size / height < (1 - SETTLED) * self.n_observed / self.n_rows
        of_prior = lam_for_gaps(batch, len(variances), self.first_loss, variances.mean())
        if is_worse or (is_exposed and is_emptier):
            return self.lam or of_prior
        is_off = is_exposed and np.any(np.diagonal(here.gram) > 2 * (height + CLEAR**2) * variances)
        return max(self.lam, min(weak / 2, of_prior)) if is_off else 0.0

    def _steps(
        self, model: RidgeModel, batch: Source, weight_unit: float | Array, chooses_lam: bool
    ) -> tuple["Stream", SolvedFactors, Progress]:
        progress, n_rows = Progress(_STEPS, 0.0), self.n_rows + batch.shape[0]
        share = batch.shape[0] / n_rows
        objective, point, moments = self._objective(model, batch, weight_unit)
        masses = self.masses + moments[:, 1:3].T
        means, rise, effect = self.means, 0.0, 1.0
        if means is not None:
            means, rise, effect = pooled_means(
                means, self.masses[0], objective.standardization, moments
            )
        if objective.loss.is_robust:
            loss = pooled_loss(objective, point, batch.size / (self.n_observed + batch.size))
            objective = replace(objective, loss=loss)
        here = objective.evaluate(point, expected=np.diag(self.energies + 1.0))
        if chooses_lam and (first := self._first_lam(objective, here)):
            objective = objective.with_lam(first)
            objective = objective.with_lam(revised_lam(objective, point, share))
            here = objective.evaluate(point, expected=np.diag(self.energies + 1.0))
        leverages = self.loads * [[1 - share], [(1 - share) ** 2]]
        leverages += here.leverage_sums * [[share], [share**2]]
        # A batch that fits worse than the first is scaled down to it, and so is its metric. The
        # step stays the same, but a poor start or an outlier cannot use up the learning rate.
        importance = self.first_loss / max(here.value / batch.size, self.first_loss)
        rule, past = StepRule(**self.rule), np.diag(self.energies)
        while progress.passes_left:
            gram, typical = share * (past + here.gram), leverages / [[1.0], [share]]
            metric = Metric(objective, replace(here, gram=gram, leverage_sums=typical))
            # As in a fit, the shorter step of a small batch is part of the metric. One that is no
            # fair sample counts as smaller still, down to the step that forgets no earlier row.
            least = min(math.sqrt(share), share / _STEPS / rule.learning_rate)
            length = max(math.sqrt(share / effect), least)
            direction = length * metric.solve(here.point, here.gradient)
            squared_norm = importance * here.gradient.inner(direction)
            here = _step(objective, here, -rule.learning_rate * direction)
            progress.record("sgd", objective, here, rule.learning_rate)
            rule.accumulated += squared_norm / batch.size

        # A column that is new to the stream leaves no earlier rows behind.
        presence = np.minimum(self.masses[0] / np.maximum((1 - share) * masses[0], 1e-300), 1.0)
        drift = self.drift - presence * (here.point.offsets - point.offsets)
        (axes, drift), rank = self._joined(objective, here, drift), len(past)
        model = row_model(objective, axes)
        regression = model.regression(weight_unit, batch.dtype)
        _, (squares, left, _) = batch.stack_and_sum(regression.size, last_pass, model, regression)
        losses = self.losses + gains_of(left, rank)
        variances, column_ridge = self.variances, self.column_ridge
        if variances is not None:
            column_ridge = objective.offsets.column_ridge / share
            of_rows = (self.n_rows * variances[0] + squares[0, 0]) / n_rows
            variances = np.append(of_rows, variances[1:])
        stream = replace(
            self,
            lam=float(objective.lam),
            column_ridge=column_ridge,
            variances=variances,
            rule=vars(rule),
            n_rows=n_rows,
            n_observed=self.n_observed + batch.size,
            energies=axes.singular_values**2,
            drift=drift,
            loads=leverages,
            masses=masses,
            losses=losses,
            means=means,
            means_loss=self.means_loss + rise,
            rows_by_count=self.rows_by_count + rows_by_count(batch),
            early_rows=self.early_rows and self.early_rows.joined(batch.entries, weight_unit),
        )
        gains = gains_below(losses, stream.means_loss)
        chi2 = chi_squared(batch, model, weight_unit, left[-1])
        factors = SolvedFactors.of(
            objective, model, None, axes.singular_values, here.value, gains, chi2
        )
        return stream, factors, progress

    def _joined(self, objective: Objective, here: Evaluation, drift: Array) -> tuple[Start, Array]:
        """The axes of all rows so far and their `drift`, from that of the earlier ones.

        Their scatter is that within both parts and that between their means (Chan, Golub and
        LeVeque, 1979). Without the last, the offsets would chase each cluster of rows.
        """
        gram, count = np.diag(self.energies) + here.gram, objective.source.shape[0]
        if not objective.offsets.fits_columns:
            return Start.at(objective, replace(here, gram=gram)), drift
        [total] = objective.source.sum(score_sum, objective.regression(here.point)[0])
        mean, share = total[-len(gram) :] / count, count / (self.n_rows + count)
        axes = Start.at(objective, replace(here, gram=gram - count * np.outer(mean, mean)))
        between = here.point.V @ mean - drift
        if (direction := objective.offsets.direction) is not None:  # the rows' offsets take that
            between -= direction * (direction @ between)
        apart = math.sqrt(share * self.n_rows) * between
        spread = np.column_stack([axes.basis * axes.singular_values, apart])
        basis, values, _ = np.linalg.svd(spread, full_matrices=False)
        basis, values = basis[:, : len(gram)], values[: len(gram)]
        drift = here.point.V @ mean - (1 - share) * between
        # The optimum's scores have a mean of zero, towards which a weak penalty hardly draws them.
        # Short rows do not make up for a move of the offsets, so the steps decide on small ones.
        most = values * math.sqrt(min(objective.lam / objective.density, SETTLED) / self.n_rows)
        centering = basis @ (drift @ basis - np.clip(drift @ basis, -most, most))
        return Start(basis, values, axes.offsets + centering), drift - centering

    def refit(self, batch: Source, settings: Settings, seed: Seed) -> Fit | None:
        """A full fit of the early rows, if the latest `batch` has made one due."""
        rank = len(self.energies)
        if self.early_rows is None or not self.early_rows.are_due(batch.shape[1], rank):
            return None
        settings = replace(settings, rank=rank, share=None)
        return self.early_rows.fit(batch, settings, self.lam, make_generator(seed))


def _step(objective: Objective, here: Evaluation, step: Point) -> Evaluation:
    """Take the step, shortened if it overshoots even for the batch that asked for it."""
    for _ in range(_MOST_HALVINGS):
        moved = objective.evaluate(objective.retraction(here.point, step), here)
        if moved.value <= here.value + objective.noise(here.value):
            return moved
        step = 0.5 * step
    return here
