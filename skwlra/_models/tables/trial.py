"""A sample with one fold of its entries hidden, and the candidates' fills of those."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skwlra._backend.clusters import Cells
from skwlra._data.entries import find_keys
from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._models.tables.blending import LINEAR, Hidden
from skwlra._models.tables.encoding import Rare, level_shares, likeliest
from skwlra._models.tables.ensemble import Member, numbers_by_effects, predict, predict_by_effects
from skwlra._models.tables.linear import TRIAL_TOL
from skwlra._models.tables.logistic import Logistic
from skwlra._models.tables.normal_scores import NormalScores
from skwlra._models.tables.sample import TableSample
from skwlra._selection.holdout import split
from skwlra._utils.typing import Array


class Kind(NamedTuple):
    """A candidate. Its fill is the mean of those of its members."""

    name: str  # "plain", "linear", "effects", "smooth effects", "single" or "mixture"
    on_normal_scores: bool = False


def _means(cells: Cells) -> Array:
    """Of each column, weighted as the centres of `Units` are."""
    with np.errstate(divide="ignore"):
        trust = 1 / (1 + 1 / cells.sites)
    return np.sum(trust * cells.values, axis=0) / np.maximum(trust.sum(axis=0), 1e-300)


class Trial:
    def __init__(self, sample: TableSample, fold: Array) -> None:
        self._sample, encoding = sample, sample.encoding
        self._kept, hidden = split(sample.table.entries, fold)
        self._marks = as_dense(hidden, np.ones(hidden.size, bool), False)
        self._codes, exact = encoding.codes(hidden), hidden.exact()
        self.scored = as_dense(exact, np.ones(exact.size, bool), False)[:, encoding.owners]
        self.scored &= sample.cells.sites > 0
        # Knots at the hidden values would let a model that finds a cell's rank read off its value.
        cells = sample.cells.without(self._marks[:, encoding.owners])
        self._normal_scores = sample.normal_scores_of(cells)
        self._views = cells, self._normal_scores.forward(cells)
        self._singles: dict[bool, Member] = {}
        self._rare: dict[int, Rare] = {}
        self.members: dict[Kind, list[Member]] = defaultdict(list)
        self._fills: dict[Kind, list[Array]] = defaultdict(list)
        # The cells are centred on means that include the hidden ones, which would flatter zeros.
        self._fills[Kind("plain")].append(_means(cells)[self._cells[1]])

    @cached_property
    def _source(self) -> Source:
        return self._sample.table.transformed(lambda _: self._sample.encoding.expanded(self._kept))

    def _standardized(self, matrix: Array) -> Array:
        units = self._sample.units
        return ((matrix - units.centers) / units.scales)[self.scored]

    def add_linear(self) -> None:
        source = self._source
        model = self._sample.learner.refit(self._sample.posterior, source, TRIAL_TOL)
        matrix = model.reconstruct(source, source.weight_unit)
        self._fills[Kind("linear")].append(self._standardized(matrix))

    def add_effects(self) -> None:
        sample, codes = self._sample, self._sample.encoding.codes(self._kept)
        scales = sample.encoding, sample.units, sample.normal_scores
        scores = sample.views[1].without(self._marks[:, sample.encoding.owners])
        found = predict_by_effects(
            sample.effects(sample.normal_scores, self._marks), scores, codes, *scales
        )
        self._fills[Kind("effects", True)].append(found[0][self.scored])
        self._rare = found[1]

    def add_smooth_effects(self) -> None:
        """After `add_effects`, whose indicators they share."""
        sample, encoding = self._sample, self._sample.encoding
        smooth, codes = sample.normal_scores.smoothed, encoding.codes(self._kept)
        effects, scores = sample.effects(smooth, self._marks), smooth.forward(self._views[False])
        fills = numbers_by_effects(effects, scores, codes, encoding, smooth)[self.scored]
        is_indicator = encoding.is_nominal[encoding.owners[self._cells[1]]]
        [ranked] = self._fills[Kind("effects", True)]
        self._fills[Kind("smooth effects", True)].append(np.where(is_indicator, ranked, fills))

    def single(self, on_normal_scores: bool) -> Member:
        if on_normal_scores not in self._singles:
            self._singles[on_normal_scores] = self._sample.single(self._views[on_normal_scores])
        return self._singles[on_normal_scores]

    def fitted(self, kind: Kind, count: int, rng: np.random.Generator) -> tuple[Member, Array]:
        """A member with `count` clusters, and its fills, for `add`."""
        member, view = self.single(kind.on_normal_scores), self._views[kind.on_normal_scores]
        member = member.split(view, count, rng) if kind.name == "mixture" else member
        normal_scores = self._normal_scores if kind.on_normal_scores else NormalScores({})
        rows = np.unique(self._cells[0])
        return member, predict(member, normal_scores, view.take(rows))[self.scored[rows]]

    def add(self, kind: Kind, member: Member, fills: Array) -> None:
        self.members[kind].append(member)
        self._fills[kind].append(fills)

    def _table(self, kinds: list[Kind]) -> Array:
        return np.column_stack([np.mean(self._fills[kind], axis=0) for kind in kinds])

    @cached_property
    def _cells(self) -> tuple[Array, ...]:
        return np.nonzero(self.scored)

    @cached_property
    def _slopes(self) -> Array:
        """At each cell's predicted median.

        Slopes at the hidden values would favour fills that are too small. Those at a candidate's
        own fills would excuse it wherever it strays into a long tail.
        """
        medians = np.zeros(self.scored.shape)
        if self._normal_scores.knots:
            scores = self.single(True).predict(self._views[True], variances=False)[0]
            medians = self._normal_scores.backward(scores)
        return self._sample.normal_scores.slopes(medians, self.scored)[self.scored]

    def hidden(self, kinds: list[Kind]) -> Hidden:
        sample, (rows, columns), fills = self._sample, self._cells, self._table(kinds)
        owners, variances = sample.encoding.owners, sample.units.scales**2
        # A category counts for as much as one number, by its Brier score.
        shares = variances / np.bincount(owners, variances)[owners]
        weights = shares[columns] / (1 + 1 / sample.cells.sites[self.scored])
        errors = fills - sample.cells.values[self.scored][:, None]
        return Hidden(rows, owners[columns], weights, self._slopes, errors)

    def blend_and_linear(self, kinds: list[Kind], weights: Array) -> Hidden:
        """The errors of the blend with these `weights` and of the linear model, at its slopes."""
        hidden, fills = self.hidden(kinds), self._sample.cells.values.copy()
        errors = np.sum(hidden.errors * weights[hidden.owners], axis=1)
        fills[self.scored] += errors
        slopes = self._sample.normal_scores.slopes(fills, self.scored)[self.scored]
        both = np.column_stack([errors, hidden.errors[:, LINEAR]])
        return hidden._replace(slopes=slopes, errors=both)

    def _of_two_valued(self, *fills: Array) -> Hidden:
        """Those columns' hidden cells, with `fills` that are clipped as the imputer's are."""
        sample, (rows, columns), own = self._sample, self._cells, self._sample.two_valued
        at, is_own = find_keys(own.columns, columns)
        at, columns, units = at[is_own], columns[is_own], sample.units
        ends = (np.stack([own.lows[at], own.highs[at]]) - units.centers[columns]) / units.scales[
            columns
        ]
        values, sites = (part[rows[is_own], columns] for part in sample.cells)
        errors = np.clip(np.array(fills)[:, is_own], *ends) - values
        return Hidden(rows[is_own], at, 1 / (1 + 1 / sites), np.ones(len(at)), errors.T)

    def two_valued_by_predictors(self) -> Hidden:
        """Their fills by one Gaussian from no column, from one another, and from all columns."""
        model, cells = self.single(False), self._views[0]
        others = ~np.isin(np.arange(self._sample.width), self._sample.two_valued.columns)
        views = cells.without(others), cells
        fills = (model.predict(view, variances=False)[0][self.scored] for view in views)
        return self._of_two_valued(self._fills[Kind("plain")][0], *fills)

    def two_valued_by_model(self, kinds: list[Kind], weights: Array, like: Logistic) -> Hidden:
        """Their fills by the blend with these `weights`, and by a refit of a logistic model."""
        source, owners = self._source, self._sample.encoding.owners[self._cells[1]]
        logistic = like.refitted(source, self._sample.learner)
        matrix = logistic.blended(np.zeros(source.shape), source, source.weight_unit)
        blend = np.sum(self._table(kinds) * weights[owners], axis=1)
        return self._of_two_valued(blend, self._standardized(matrix))

    def mistakes(self, at: int, kinds: list[Kind], weights: Array) -> Array:
        """Which hidden labels of a category its most common level misses, and which a blend."""
        encoding, units = self._sample.encoding, self._sample.units
        span, own = encoding.span(at), encoding.owners[self._cells[1]] == at
        rows = self._cells[0][own][:: encoding.widths[at]]
        blended = (self._table(kinds)[own] @ weights).reshape(len(rows), encoding.widths[at])
        rare = Rare(*(each[rows] for each in self._rare[at])) if at in self._rare else None
        guesses = likeliest(level_shares(units.centers[span] + units.scales[span] * blended), rare)
        truth = self._codes[rows, encoding.is_nominal[:at].sum()]
        return 1.0 * np.stack([truth != 0, truth != guesses])
