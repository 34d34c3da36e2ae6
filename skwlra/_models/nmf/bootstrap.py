"""Refitting to resampled rows, and matching those factors to the model's."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from skwlra._data.source import Source
from skwlra._data.standardization import standardize
from skwlra._models.nmf.descent import Descent, Factorization, TypicalRow
from skwlra._models.nmf.gaps import FitModel, with_refitted_prior
from skwlra._models.nmf.known import Knowledge
from skwlra._models.nmf.losses import noise_of
from skwlra._models.nmf.model import NonnegativeModel
from skwlra._models.nmf.relabelling import relabelled
from skwlra._models.nmf.starts import START_TOL, random_start
from skwlra._selection.resampling import Bootstrap, Resampling
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

_TOL, _SIMULATIONS = 1e-5, 25
_SILENT = ProgressBar(0)


def _directions(contributions: Array) -> Array:
    """Unit columns whose products are correlations. Two constant ones count as alike."""
    centered = contributions - contributions.mean(axis=0)
    flat = np.linalg.norm(centered, axis=0) <= 1e-9 * np.linalg.norm(contributions, axis=0)
    columns = np.where(flat, contributions, centered)
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 0, lengths, 1.0)


def _own_parts(directions: Array) -> Array:
    """What the other columns do not explain of each, at unit length."""
    duals = np.linalg.pinv(directions, rcond=1e-8).T
    lengths = np.linalg.norm(duals, axis=0)
    return duals / np.where(lengths > 0, lengths, 1.0)


def _pairs(base: Array, found: Array, allowed: Array | bool = True) -> tuple[Array, Array]:
    """The found factor for each of the base's, and the lesser of two correlations between them.

    The pieces of a source that was split all rise and fall together, which only the partial
    correlation sees through.
    """
    base, found = _directions(base), _directions(found.astype(np.float64))
    plain = base.T @ found
    pairs = linear_sum_assignment(np.where(allowed, plain, -np.inf), maximize=True)
    return pairs[1], np.minimum(plain, _own_parts(base).T @ _own_parts(found))[pairs]


@dataclass(frozen=True)
class Refitter:
    """A fitted model with its training rows. `lam` and `noise` are in the solvers' units."""

    source: Source
    model: NonnegativeModel
    weight_unit: float | Array
    lam: float
    noise: float
    max_iter: int
    tol: float
    known: Knowledge
    fit_model: FitModel

    @cached_property
    def _rows(self) -> Source:
        """Each refit runs in a thread of its own."""
        return self.source.on_one_thread()

    @cached_property
    def _contributions(self) -> Array:
        return self.model.transform(self._rows, self.weight_unit)

    @cached_property
    def _sizes(self) -> Array:
        return standardize(self._rows, None, None).sizes

    def _from_model(self, source: Source) -> Descent:
        model, lam = self.model, self.lam
        scaling, row = model.scaling(self.weight_unit), model.directions @ model.typical_scores
        typical = TypicalRow(row, np.ones_like(row)) if model.loss.is_robust else None
        problem = Factorization(source, scaling, lam, model.loss, model.prior, typical, self.known)
        known = model.directions * (np.sqrt(lam / model.ridge) if lam > 0 else 1.0)
        problem = with_refitted_prior(self.fit_model, problem, known)
        return Descent.of(problem, known).run(self.max_iter, START_TOL, _SILENT, inexact=True)

    def _matched(self, descent: Descent, base: Array) -> tuple[Array, Array]:
        at = descent.finish(self.max_iter, max(self.tol, _TOL), _SILENT).at
        assert at.guesses is not None
        order, correlations = _pairs(base, at.guesses, self.known.may_swap())
        means = base.mean(axis=0)
        scales = at.guesses.mean(axis=0)[order] / np.where(means > 0, means, 1.0)
        components = (at.profiles[:, order] * scales).T * self.model.unit
        return self.known.in_own_units(components)[0], correlations

    def _resampled(self, plan: Resampling, rng: np.random.Generator) -> tuple[Array, Array]:
        n_rows, rank = self._contributions.shape
        rows, stopping = plan.rows(n_rows, rng), (self.max_iter, self.tol)
        near = self._from_model(self._rows.resampled(rows))
        fresh = random_start(near.problem, self._sizes, rank, rows[0], stopping, rng, _SILENT)
        fresh = relabelled(fresh, self.max_iter, _SILENT)
        # A fresh start that is as good shows how far the data leaves the factors open.
        best = fresh if fresh.at.value <= near.at.value * (1 + 2 * START_TOL) else near
        return self._matched(best, self._contributions[rows])

    def _simulated(self, rng: np.random.Generator) -> tuple[Array, Array]:
        noise = self.model, self.weight_unit, self.noise, int(rng.integers(2**63))
        simulated = noise_of(self.model.loss).simulated(self._rows, *noise)
        return self._matched(self._from_model(simulated), self._contributions)

    def bootstrap(self, plan: Resampling) -> Bootstrap:
        """Noise that meets the bounds biases the profiles, which resampled rows cannot show.

        So the bias is measured on data simulated from the model, and taken off.
        """
        checks, threads = min(plan.count, _SIMULATIONS), self.source.threads
        plan.bar.begin("resampling", plan.count + checks, " fits")
        resampled = Bootstrap(*plan.repeat(partial(self._resampled, plan), plan.count, threads))
        simulated = Bootstrap(*plan.repeat(self._simulated, checks, threads))
        known, found = self.model.components, simulated.found[..., None]
        bias = np.sum((simulated.components - known) * found, axis=0) / len(found)
        components = np.maximum(resampled.components - bias, 0.0).astype(known.dtype)
        # A value on its bound might have gone any way below it, so no correction lifts it.
        components[resampled.components == 0] = 0
        return replace(resampled, components=components)
