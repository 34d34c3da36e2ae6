"""The rows on which the imputer's models are compared, as standardised cells."""

import math
from functools import cached_property

import numpy as np

from skwlra._backend.clusters import Cells
from skwlra._data.source import RowBatch, Source
from skwlra._models.tables.effects import Effects
from skwlra._models.tables.encoding import Encoding
from skwlra._models.tables.ensemble import Member, Units
from skwlra._models.tables.layout import Layout
from skwlra._models.tables.local import LocalModels
from skwlra._models.tables.logarithms import Logarithms
from skwlra._models.tables.logistic import Logistic, TwoValued
from skwlra._models.tables.mixture import Mixture
from skwlra._models.tables.normal_scores import NormalScores
from skwlra._prediction.protocols import Learner, PosteriorModel
from skwlra._utils.typing import Array

# The work of a step of EM is about the rows times the squared columns.
_MOST_ROWS, _MOST_WORK, _LEAST_ROWS = 20_000, 15_000_000, 1000
# The sample is dense, so a very wide table lends fewer rows: 80 MB of cells at most.
_MOST_CELLS = 10_000_000
# A full covariance for each cluster is affordable up to this width. It is known once each pair of
# columns is seen together in this many rows for each column.
_MOST_COLUMNS, _ROWS_PER_COLUMN = 128, 2.5


def sample_size(encoding: Encoding) -> int:
    width = len(encoding.owners)
    return min(max(_MOST_WORK // width**2, _LEAST_ROWS), _MOST_ROWS, 2 + _MOST_CELLS // width)


class TableSample:
    """`table` has the table's columns, and the cells have the model's."""

    def __init__(
        self,
        source: Source,
        posterior: PosteriorModel,
        learner: Learner,
        layout: Layout,
        logarithms: Logarithms | None,
    ) -> None:
        self.learner, self._layout, self._logarithms = learner, layout, logarithms
        self.encoding, self.posterior, self._is_level = layout.encoding, posterior, layout.is_level
        self.source, self.table = source, source
        self._rows: Array | slice = np.s_[:]
        if source.is_lazy or source.shape[0] > sample_size(self.encoding):
            batch = RowBatch.shuffled(source.shape[0], np.random.default_rng(0))
            batch = batch.split(sample_size(self.encoding))[0]
            self.table, self._rows = source.sample(batch), batch.rows()
        self._expanded = self.table.transformed(self.encoding.expanded)
        self.n_rows, self.width = self._expanded.shape
        shared = self.n_rows * (self._expanded.size / math.prod(self._expanded.shape)) ** 2
        self.is_narrow = self.width <= min(_MOST_COLUMNS, shared / _ROWS_PER_COLUMN)

    @cached_property
    def units(self) -> Units:
        return Units.of(self._expanded, self.posterior)

    @cached_property
    def cells(self) -> Cells:
        return self.units.cells(self._expanded, self.posterior, self.table.weight_unit)

    @cached_property
    def extremes(self) -> Array:
        """The least and the greatest of each column's cells, whose holes are at its centre."""
        return np.stack([self.cells.values.min(axis=0), self.cells.values.max(axis=0)])

    @cached_property
    def bounds(self) -> Array:
        """The least and the greatest standardised value that each column can take."""
        bounds = self._layout.bounds(*np.outer([-np.inf, np.inf], np.ones(self.table.shape[1])))
        if self._logarithms:
            bounds = [self._logarithms.of_bounds(each) for each in bounds]
        return (np.array(bounds)[:, self.encoding.owners] - self.units.centers) / self.units.scales

    @cached_property
    def normal_scores(self) -> NormalScores:
        return self.normal_scores_of(self.cells)

    def normal_scores_of(self, cells: Cells) -> NormalScores:
        return NormalScores.of(cells, self.bounds, self._is_level if self.is_narrow else None)

    @cached_property
    def views(self) -> tuple[Cells, Cells]:
        """The values, and their normal scores."""
        return self.cells, self.normal_scores.forward(self.cells)

    @cached_property
    def two_valued(self) -> TwoValued:
        alone = self._is_level & (self.encoding.widths == 1)[self.encoding.owners]
        return TwoValued.of(self._expanded.entries, alone, self.units.best_weights)

    def logistic(self) -> Logistic:
        return Logistic.fit(self.two_valued, self._expanded, self.learner, self.posterior)

    def single(self, cells: Cells, *, draws: bool = False) -> Member:
        """A model with one cluster."""
        if self.is_narrow:
            return Mixture.single(cells, self._is_level)
        return LocalModels.single(self.learner, cells, self.units.noise, related=not draws)

    @cached_property
    def _all_rows(self) -> tuple[Cells, Array]:
        cells = self.cells
        if self.table is not self.source:
            expanded = self.source.transformed(self.encoding.expanded)
            cells = self.units.cells(expanded, self.posterior, expanded.weight_unit)
        return cells, self.encoding.codes(self.source.entries)

    def effects(self, normal_scores: NormalScores, hidden: Array | None = None) -> Effects:
        """Of all rows, since a sample would miss rare levels. `hidden` marks cells of `table`."""
        (cells, codes), encoding = self._all_rows, self.encoding
        cells = normal_scores.forward(cells).columns(encoding.numbers)
        if hidden is not None:
            marks = np.zeros(self.source.shape, bool)
            marks[self._rows] = hidden
            holes = marks[:, encoding.owners[encoding.numbers]]
            cells, codes = cells.without(holes), np.where(marks[:, encoding.is_nominal], -1, codes)
        nominal = encoding.is_nominal
        return Effects.fit(
            cells, codes, encoding.n_levels[nominal], encoding.has_rare_levels[nominal]
        )
