"""From rows of the table to a value for each of their cells, through the imputer's models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._data.trusted_range import TrustedRange
from skwlra._models.tables.draws import OneHotGroup, draw, draw_about, draw_by_effects
from skwlra._models.tables.encoding import Encoding
from skwlra._models.tables.ensemble import Ensemble
from skwlra._models.tables.far_values import Reach, credible
from skwlra._models.tables.fences import Fences
from skwlra._models.tables.logarithms import Logarithms
from skwlra._models.tables.logistic import Logistic
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class Predictor:
    encoding: Encoding
    row_model: Any  # the linear model's, and a `PosteriorModel` if there are fences
    weight_unit: float | Array
    trusted_range: TrustedRange | None
    logarithms: Logarithms | None
    fences: Fences | None
    reach: Reach
    ensemble: Ensemble | None
    logistic: Logistic | None

    def modelled(self, part: Source) -> Source:
        """The rows in the model's columns and scale."""
        part = part.transformed(self.logarithms.forward) if self.logarithms else part
        return part.transformed(self.encoding.expanded)

    def _credible(self, part: Source) -> Source:
        part = self.modelled(part)
        if self.trusted_range:
            part = part.transformed(self.trusted_range.within)
        if self.fences is None:
            return part
        fences = self.fences.take(self.encoding.owners)
        return part.transformed(credible, fences, self.reach, self.row_model, self.weight_unit)

    def expected(self, part: Source) -> Array:
        """Each cell's mean, or a category's most likely code."""
        rows, encoding, ensemble = self._credible(part), self.encoding, self.ensemble
        if ensemble is None:
            matrix, rare = self.row_model.reconstruct(rows, self.weight_unit), None
        else:
            known = part.entries, encoding, self.row_model, self.weight_unit
            matrix, rare = ensemble.reconstruct(rows, *known)
        if self.logistic:
            matrix = self.logistic.blended(matrix, rows, self.weight_unit)
        table = encoding.collapsed(matrix, rare)
        table[:, ensemble.modal if ensemble else []] = 0
        if self.logarithms is None:
            return table
        return self.logarithms.backward(table, encoding.collapsed(self._variances(rows)))

    def _variances(self, rows: Source) -> Array:
        """Of the holes. A limited cell has none, so that its fill stays beyond its limit."""
        holes = as_dense(rows.entries, np.zeros(rows.size, bool), True)
        return holes * self.row_model.moments(rows, self.weight_unit)[1]

    def drawn(
        self,
        part: Source,
        turn: int,
        bounds: list[Array],
        choices: list[OneHotGroup],
        lone: dict[int, tuple[float, int]],
        rng: np.random.Generator,
    ) -> Array:
        """A new observation of each cell, within the `bounds` of the table's columns."""
        encoding, logarithms = self.encoding, self.logarithms
        inner = [
            (logarithms.of_bounds(each) if logarithms else each)[encoding.owners] for each in bounds
        ]
        if logarithms:
            choices = [c for c in choices if not logarithms.units[encoding.owners[c.span.start]]]
        rows, ensemble = self._credible(part), self.ensemble
        if ensemble:  # whose Gaussians for draws keep a relation as strictly as the rows did
            rows = self.row_model.without_conflicts(rows, self.weight_unit)
        first, rare = np.full(rows.shape, np.nan), None
        if ensemble and ensemble.effects:
            cells = ensemble.units.cells(rows, self.row_model, self.weight_unit)
            first, rare = draw_by_effects(
                ensemble, cells, encoding.codes(part.entries), encoding, turn, rng
            )
        known = ensemble, first, turn, self.weight_unit, inner, choices
        table = encoding.collapsed(draw(rows, self.row_model, *known, rng), rare)
        table = logarithms.backward(table) if logarithms else table
        for at, (value, count) in lone.items():
            if not encoding.is_coded[at]:
                table[:, at] = draw_about(value, count, np.array(bounds)[:, at], len(table), rng)
        return table
