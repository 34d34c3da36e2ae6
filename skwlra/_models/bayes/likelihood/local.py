"""What each row infers of its own entries, in turns with its posterior."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians
from skwlra._backend.uncertain_design import Sums
from skwlra._backend.uncertain_regression import Solved, UncertainRegression
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import CENTER, FACTOR
from skwlra._models.bayes.likelihood.dropout import DROPPED, Dropout
from skwlra._models.bayes.likelihood.limits import Limited
from skwlra._models.bayes.likelihood.tails import PrecisionFactors, Tails
from skwlra._models.bayes.prior import Prior
from skwlra._robust.annealing import next_temperatures
from skwlra._robust.far_rows import WILD, are_borne_out
from skwlra._utils.typing import Array

_MOST_STEPS = 60
# A row has settled once no entry's signal moves by more than this many deviations of its own.
_SETTLED = 2e-3
# Sites that are renewed together overshoot, so each goes only this share of the way.
_SITE_STEP = 0.6
# Of a limit's first site, beside the precision of an exact value.
_FIRST_FACTOR = 0.1
_LEAST_REMAINDER = 1e-6


class WorkingEntries(NamedTuple):
    """The Gaussian entries that stand in for some rows."""

    values: Array  # in the data's unit
    factors: Array  # on the weights
    row_precisions: Array

    def applied_to(self, entries: Entries) -> Entries:
        weights = self.factors if entries.weights is None else self.factors * entries.weights
        return replace(entries, values=self.values, weights=weights, sides=None)


class LikelihoodSums(NamedTuple):
    """Sums over rows, of what the Gaussian entries do not tell."""

    bound: float
    squares: Array  # to add to each column's Σ w·E[r²]
    for_tails: Array = np.empty(0)
    for_dropout: Array = np.empty(0)
    for_dispersion: Array = np.empty(0)


@dataclass(frozen=True)
class Likelihood:
    """With neither part, the noise is Gaussian, and only limits need inference."""

    tails: Tails | None = None
    dropout: Dropout | None = None

    @classmethod
    def of(cls, stored: dict[str, Any] | None) -> "Likelihood":
        tails, dropout = ((stored or {}).get(name) for name in ("tails", "dropout"))
        return cls(tails and Tails(**tails), dropout and Dropout(**dropout))

    @property
    def stored(self) -> dict[str, Any] | None:
        return {name: vars(part) for name, part in vars(self).items() if part} or None

    def improved(self, tally: LikelihoodSums) -> "Likelihood":
        return Likelihood(
            self.tails and Tails.best(tally.for_tails),
            self.dropout and self.dropout.stepped(tally.for_dropout),
        )

    def log_prior(self, tally: LikelihoodSums) -> float:
        """What its own parameters add to the evidence."""
        return self.dropout.log_prior(tally.for_dropout) if self.dropout else 0.0

    def widened(self, seen: Array) -> "Likelihood":
        """For all the user's columns, of which its own are the `seen` ones."""
        if self.dropout is None:
            return self
        intercepts = np.full(len(seen), np.nan)
        intercepts[seen] = self.dropout.intercepts
        return replace(self, dropout=Dropout(intercepts, self.dropout.slope))

    def resumed(
        self, problem: UncertainRegression, entries: Entries, local: WorkingEntries | None
    ) -> WorkingEntries:
        """What a sweep solves the rows with, given any entries that the last one left.

        Far rows wait for the components to settle, since spare ones would bear out any pattern.
        """
        return local or self._settle(problem, entries)

    def posteriors(
        self, problem: UncertainRegression, entries: Entries, local: WorkingEntries, rows: Gaussians
    ) -> "EntryPosteriors":
        return EntryPosteriors(self, problem, entries, local, rows)

    def column_step(
        self, before: Gaussians, found: tuple[Solved, Array], sums: Sums, design: Prior, n_rows: int
    ) -> tuple[Solved, Array]:
        """The columns and their squares, as far as it is safe to go towards those `found`."""
        return found

    def settled(self, problem: UncertainRegression, entries: Entries) -> WorkingEntries:
        """From nothing. Under heavy tails, far rows that are borne out keep their whole weight.

        The rows' prior is Gaussian, so until it has widened for them, it would reject them again.
        """
        local = self._settle(problem, entries)
        return admitted(problem, entries, local)[1] if self.tails else local

    def _settle(self, problem: UncertainRegression, entries: Entries) -> WorkingEntries:
        """Each row stops by itself, so that it does not depend on the others."""
        local, temperatures = self._first(problem, entries)
        result = WorkingEntries(*(array.copy() for array in local))
        rows, positions = np.arange(entries.shape[0]), np.arange(entries.size)
        before = np.full(entries.size, np.inf)
        for _ in range(_MOST_STEPS):
            lines = problem.solve(source_of(local.applied_to(entries))).lines
            step = EntryPosteriors(self, problem, entries, local, lines, temperatures)
            local = step.renewed()
            result.values[positions], result.factors[positions] = local[:2]
            result.row_precisions[rows] = local.row_precisions
            means, of_rows, _ = step.moments
            moving = (means - before) ** 2 > _SETTLED**2 * of_rows
            going = (entries.row_sums(moving.astype(float)) > 0) | (step.annealed > 1)
            if not going.any():
                break
            kept = np.flatnonzero(entries.by_entry(going))
            local = WorkingEntries(
                local.values[kept], local.factors[kept], local.row_precisions[going]
            )
            rows, positions, before, temperatures = (
                rows[going],
                positions[kept],
                means[kept],
                step.annealed[going],
            )
            entries = entries.take_rows(np.flatnonzero(going))
        return result

    def _first(
        self, problem: UncertainRegression, entries: Entries
    ) -> tuple[WorkingEntries, Array]:
        n_rows, factors = entries.shape[0], np.ones(entries.size)
        temperatures = np.ones(n_rows)
        if self.tails:
            values, precisions = standardized(entries, problem.scaling)
            usual = problem.predict_cells(entries, np.tile(problem.prior_mean, (n_rows, 1)))
            squares = precisions * (values - usual) ** 2
            temperatures = next_temperatures(np.full(n_rows, np.inf), entries, squares)
            factors = self.tails.scales(entries, squares, np.ones(n_rows), temperatures).of_entries
        if entries.sides is not None:
            factors[entries.sides != 0] = _FIRST_FACTOR
            factors[entries.sides == DROPPED] = _LEAST_REMAINDER
        return WorkingEntries(
            entries.values.astype(np.float64), factors, np.ones(n_rows)
        ), temperatures


def admitted(
    problem: UncertainRegression, entries: Entries, local: WorkingEntries
) -> tuple[int, WorkingEntries]:
    """How many rows' rejected values predict each other, and `local` with those rows whole."""
    means = problem.solve(source_of(local.applied_to(entries)), covariances=False).lines.means

    def left_out(doubted: Entries) -> tuple[Array, Array]:
        errors, doubts = problem.cavities(doubted, problem.solve(source_of(doubted)).lines)
        precisions = standardized(doubted, problem.scaling)[1]
        return precisions * errors**2, 1 + precisions * doubts

    exact = entries.exact()
    values, precisions = standardized(exact, problem.scaling)
    squares = precisions * (values - problem.predict_cells(exact, means)) ** 2
    found = are_borne_out(exact, squares, left_out)
    whole = entries.by_entry(found) & (entries.sides is None or entries.sides == 0)
    factors, of_rows = np.where(whole, 1, local.factors), np.where(found, 1, local.row_precisions)
    return int(found.sum()), WorkingEntries(local.values, factors, of_rows)


@dataclass(frozen=True)
class EntryPosteriors:
    """The entries, seen from the posteriors that a `WorkingEntries` has given their rows."""

    likelihood: Likelihood
    problem: UncertainRegression
    entries: Entries
    local: WorkingEntries
    rows: Gaussians
    temperatures: Array | None = None

    @cached_property
    def moments(self) -> tuple[Array, Array, Array]:
        return self.problem.cell_moments(self.entries, self.rows)

    @cached_property
    def _read(self) -> tuple[Array, Array]:
        return standardized(self.entries, self.problem.scaling)

    @cached_property
    def at_limits(self) -> Array:
        sides = self.entries.sides
        return np.empty(0, np.intp) if sides is None else np.flatnonzero(sides)

    @cached_property
    def _at_values(self) -> Array | slice:
        return np.s_[:] if self.entries.sides is None else np.flatnonzero(self.entries.sides == 0)

    @cached_property
    def _exact(self) -> Entries:
        return self.entries.exact()

    def _squares(self, at: Array | slice, values: Array, precisions: Array) -> Array:
        means, of_rows, of_columns = (moment[at] for moment in self.moments)
        return precisions * ((values - means) ** 2 + of_rows + of_columns)

    @cached_property
    def _exact_squares(self) -> Array:
        return self._squares(self._at_values, *(each[self._at_values] for each in self._read))

    @cached_property
    def annealed(self) -> Array:
        if self.temperatures is None or self.temperatures.max() == 1:
            return np.ones(self.entries.shape[0])
        return next_temperatures(self.temperatures, self._exact, self._exact_squares)

    @cached_property
    def _scales(self) -> PrecisionFactors:
        assert self.likelihood.tails is not None
        known = self._exact, self._exact_squares, self.local.row_precisions
        return self.likelihood.tails.scales(*known, self.annealed)

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """The centres and the factors of the limited entries."""
        columns = self.entries.indices[self.at_limits]
        return self.problem.scaling[columns, CENTER], self.problem.scaling[columns, FACTOR]

    def _sites(self, local: WorkingEntries) -> tuple[Array, Array]:
        """Their standardised values, and their precisions."""
        at, (centers, factors) = self.at_limits, self._units
        return (local.values[at] - centers) * factors, local.factors[at] * self._read[1][at]

    @cached_property
    def limited(self) -> Limited:
        at, entries, dropout = self.at_limits, self.entries, self.likelihood.dropout
        assert entries.sides is not None
        (values, precisions), sides = self._sites(self.local), entries.sides[at]
        means, of_rows, of_columns = (moment[at] for moment in self.moments)
        remainders = np.maximum(1 - precisions * of_rows, _LEAST_REMAINDER)
        cavities = values - (values - means) / remainders, of_rows / remainders + of_columns
        limits, nominal = (each[at] for each in self._read)
        # A row's noise is learnt from its values alone. Unbounded, it would grow as its limits drew
        # the row away from those, and ask for more yet.
        row_precisions = np.maximum(self.local.row_precisions, WILD**-2)
        noises, blurs = 1 / (nominal * entries.by_entry(row_precisions)[at]), 0.0 * limits
        if dropout is not None:
            gaps = sides == DROPPED
            limits[gaps] = dropout.intercepts[entries.indices[at][gaps]] / dropout.slope
            blurs[gaps] = dropout.slope**-2
        return Limited(*cavities, noises, limits, np.sign(sides).astype(np.float64), blurs)

    def renewed(self) -> WorkingEntries:
        values, factors, row_precisions = self.local
        values, factors, at = values.copy(), factors.copy(), self.at_limits
        if self.likelihood.tails:
            row_precisions = self._scales.of_rows
            factors[self._at_values] = self._scales.of_entries * self._exact.by_entry(
                row_precisions
            )
        if len(at):
            (old, old_precisions), (new, new_precisions) = (
                self._sites(self.local),
                self.limited.sites(),
            )
            kept, taken = (1 - _SITE_STEP) * old_precisions, _SITE_STEP * new_precisions
            centers, unit_factors = self._units
            values[at] = centers + (kept * old + taken * new) / (kept + taken) / unit_factors
            factors[at] = (kept + taken) / self._read[1][at]
        return WorkingEntries(values, factors, row_precisions)

    def tally(self, renewed: WorkingEntries) -> LikelihoodSums:
        """Beside the sums of the `renewed` entries. The squares are times the noise's precision."""
        tails, dropout, entries = self.likelihood.tails, self.likelihood.dropout, self.entries
        tally = LikelihoodSums(0.0, np.zeros(entries.n_columns))
        if tails is not None:
            known = self._exact, self._exact_squares, self._scales
            tally = tally._replace(bound=tails.bound(*known), for_tails=tails.evidences(*known))
        if entries.sides is None:
            return tally
        at, limited = self.at_limits, self.limited
        (values, precisions), columns = self._sites(self.local), entries.indices[at]
        # Each site's expected log density, less its normaliser in the cavity, plus the limit's own.
        widened = 1 + precisions * limited.variances
        logs = np.log(widened) + precisions * (values - limited.means) ** 2 / widened
        logs = (logs - self._squares(at, values, precisions)) / 2 + limited.log_probabilities()
        # The Gaussian sums are told to count these squares, and what they make of them is undone.
        squares = limited.noise_squares()
        logs -= (np.log(self._read[1][at] / (2 * np.pi)) - squares) / 2 + np.log(self._units[1])
        squares -= self._squares(at, *self._sites(renewed))
        tally = tally._replace(
            bound=tally.bound + logs.sum(), squares=np.bincount(columns, squares, entries.n_columns)
        )
        if dropout is None:
            return tally
        gaps = entries.sides[at] == DROPPED
        seen = self._exact, self._read[0][self._at_values]
        sums, log_probability = dropout.sums(*seen, columns[gaps], limited.take(gaps))
        return tally._replace(bound=tally.bound + log_probability, for_dropout=sums)
