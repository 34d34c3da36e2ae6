"""Gaps among counts are held to their columns' means, as firmly as hidden entries ask."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.gap_prior import GapPrior
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.scaling import CAP, WEIGHT
from skwlra._data.source import Block, Source
from skwlra._models.nmf.columns import Columns
from skwlra._models.nmf.counts import CountNoise
from skwlra._models.nmf.descent import Descent, Factorization
from skwlra._models.nmf.gaps import BRIEF, ROWS_PER_FACTOR, SAMPLED_CELLS, sampled_rows
from skwlra._models.nmf.starts import START_TOL, random_profiles, split_means, trial_fit
from skwlra._robust.weights import WEIGHT_CAP, geometric_mean_weights
from skwlra._selection.holdout import folds
from skwlra._selection.search import SETTLED, Search, grouped
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# The first gives the columns' means. Each next one is a quarter, down to where the bias that it
# causes is the rounding error of float32.
_STRENGTHS = (math.inf, *4.0 ** -np.arange(13))

# From a problem and some profiles to better ones.
Refit = Callable[[Factorization, Array], Array]


def _hidden_losses(
    block: Block, regression: Any, scaling: Array, noise: CountNoise
) -> tuple[Array]:
    hidden = block.hidden
    assert hidden is not None
    values, weights = standardized(hidden, scaling)
    predicted = in_cells(hidden, regression.solve(block), regression.design)
    losses = weights * noise.hidden_losses(values, predicted)
    return (grouped(hidden.row_indices() + block.first_row, losses),)


@dataclass
class _PriorPath:
    """Fits without one fold, each of which starts from that of the next stronger prior."""

    problem: Factorization
    columns: Columns
    scoring: Array  # a scaling
    refit: Refit
    start: Array
    fits: list[Array] = field(default_factory=list)

    def _at(self, step: int) -> Factorization:
        return replace(self.problem, prior=self.columns.prior(_STRENGTHS[step]))

    def __call__(self, step: int) -> Array:
        while len(self.fits) <= step:
            self.fits.append(self.refit(self._at(len(self.fits)), [self.start, *self.fits][-1]))
        regression = self._at(step).regression(self.fits[step])
        return self.problem.source.sum(
            _hidden_losses, regression, self.scoring, self.problem.noise
        )[0]


class ChosenPrior(NamedTuple):
    prior: GapPrior
    profiles: Array  # fitted under it, without some entries
    strength: float


def _worth_trying(search: Search[int]) -> Iterator[int]:
    """Steps, until the loss has risen twice, or has fallen and then stopped changing."""
    best, rises = 0, 0
    yield 0
    for step in range(1, len(_STRENGTHS)):
        yield step
        best = min(best, step, key=search.loss)
        excess, margin = search.difference(step, best), SETTLED * search.loss(best)
        rises = rises + 1 if excess.mean > max(excess.standard_error, margin) else 0
        is_flat = np.ptp([search.loss(each) for each in range(step + 1)[-3:]]) < margin
        if rises == 2 or (is_flat and search.loss(step) < search.loss(0) / 2):
            return


def _choose_prior(
    problem: Factorization, start: Callable[[Array], Array], refit: Refit, rng: np.random.Generator
) -> ChosenPrior:
    """`start` makes the first profiles from the columns' means."""
    source, scaling, scoring = problem.source, problem.scaling, problem.scaling.copy()
    stored = geometric_mean_weights(source)
    typical, scoring[:, CAP] = stored * scaling[:, WEIGHT], WEIGHT_CAP * stored

    def path(rest: Source) -> _PriorPath:
        columns = Columns.of(rest, scaling, typical)
        return _PriorPath(
            replace(problem, source=rest), columns, scoring, refit, start(columns.means)
        )

    columns = Columns.of(source, scaling, typical)
    search: Search[int] = Search(path(source.hiding(fold)) for fold in folds(source, rng))
    if not search.folds:
        return ChosenPrior(columns.prior(_STRENGTHS[0]), start(columns.means), _STRENGTHS[0])
    step, first = search.choose(list(_worth_trying(search))), search.folds[0]
    assert isinstance(first, _PriorPath)
    return ChosenPrior(columns.prior(_STRENGTHS[step]), first.fits[step], _STRENGTHS[step])


class ColumnMeans:
    """The `Priors` of counts, for which a Gaussian model of the rows is no guide."""

    def for_gaps(
        self, problem: Factorization, rank: int, rng: np.random.Generator, bar: ProgressBar
    ) -> tuple[GapPrior, Array]:
        drawn = partial(random_profiles, problem, np.ones(len(problem.scaling)), rank, 0, rng)

        def refit(problem: Factorization, profiles: Array) -> Array:
            return trial_fit(problem, profiles, drawn, (BRIEF, START_TOL), bar).at.profiles

        return _choose_prior(problem, partial(split_means, rank, rng), refit, rng)[:2]

    def for_later_gaps(self, fitted: Descent, rng: np.random.Generator) -> GapPrior:
        """Complete data determines the profiles well, so one pass lets them forget a fold."""
        profiles, source, scaling = (
            fitted.at.profiles,
            fitted.problem.source,
            fitted.problem.scaling,
        )
        rows = sampled_rows(source, profiles.shape[1])
        n_columns = max(SAMPLED_CELLS // rows.shape[0], ROWS_PER_FACTOR * profiles.shape[1])
        chosen, cells = np.arange(len(scaling)), rows
        if n_columns < len(scaling):  # or wide sparse data would spend most of its fit here
            chosen = np.sort(rng.choice(chosen, n_columns, replace=False))
            cells = rows.transformed(Entries.take_columns, chosen)
        sample = replace(
            fitted.problem,
            source=source_of(cells.entries, source.threads).coarse(),
            scaling=scaling[chosen],
            known=fitted.problem.known.take(chosen),
        )

        def refit(problem: Factorization, _: Array) -> Array:
            return problem.step(profiles[chosen], inexact=True).following

        strength = _choose_prior(sample, lambda _: profiles[chosen], refit, rng).strength
        columns = Columns.of(rows, scaling, geometric_mean_weights(rows) * scaling[:, WEIGHT])
        # A longer row has more gaps, and needs no more from all of them together.
        return columns.prior(strength * len(chosen) / len(scaling))
