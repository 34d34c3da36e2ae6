"""What a fitted model keeps of its features, and the priors that it gives any rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.gaussians import Gaussians, pack
from skwlra._data.entries import Entries
from skwlra._models.bayes.prior import fit_prior
from skwlra._models.bayes.side.features import pattern_features
from skwlra._models.bayes.side.prior import Side, Term
from skwlra._models.bayes.side.table import FeatureTable, complete_covariance, converged
from skwlra._utils.typing import Array

# Features that raise the bound by less than this may have done so by chance.
_CHANCE = 3.0


class Linear(NamedTuple):
    coefficients: Array
    intercept: Array

    @classmethod
    def of(cls, term: Term) -> "Linear":
        return cls(term.coefficients, -term.features.mean @ term.coefficients)

    def __call__(self, features: Any) -> Array:
        return features @ self.coefficients + self.intercept


def cold_prior(side: Side, lines: Gaussians, table: FeatureTable) -> tuple[Linear, Array]:
    """Of a line that has the user's features and no entry, and so no pattern."""
    deviations, covariance_sum = lines.means, lines.covariances.sum(axis=0)
    alone = replace(side, terms=side.terms[:1])
    if len(side.terms) > 1:
        alone = converged(
            lambda fit: fit.refitted(deviations, covariance_sum, 0.0), alone, len(deviations)
        )
    [term] = alone.terms
    plain = fit_prior(
        len(deviations), np.zeros(deviations.shape[1]), deviations, covariance_sum, 0.0
    )
    if alone.refitted(deviations, covariance_sum, 0.0)[1] > plain.divergence - _CHANCE:
        return Linear.of(term._replace(coefficients=0 * term.coefficients)), plain.prior.covariance
    # The coefficients are uncertain too, by about the mean leverage of a line that is left out.
    leverage = min(term.features.dof(term.ridge) / len(deviations), 0.99)
    return Linear.of(term), complete_covariance(alone, lines, table) / (1 - leverage)


@dataclass(frozen=True)
class RowSide:
    """Stored by field, with each `Linear` as a plain pair."""

    covariance: Array
    given: Any = None  # for the user's features
    cold: Any = None
    cold_covariance: Any = None
    pattern: Any = None  # for the two groups of `pattern_features`
    count_range: Any = None  # of the logarithms of the training rows' counts

    def from_features(self, table: FeatureTable) -> dict[str, Any]:
        """Fields of `Entries`. Each holds the usual numbers, and then those for an empty row."""
        linears = Linear(*self.given), Linear(*self.cold)
        doubts: Any = [table.doubts(each.coefficients) for each in linears]
        return {
            "row_shifts": np.hstack([each(table.matrix) for each in linears]),
            "row_doubts": None if doubts[0] is None else np.hstack(doubts),
        }

    def applies_to(self, entries: Entries) -> bool:
        """Rows that lack the user's features get the prior of all rows."""
        return self.given is None or entries.row_shifts is not None

    def shifted(self, entries: Entries) -> Entries:
        shifts = np.zeros((entries.shape[0], len(self.covariance)))
        if entries.row_shifts is not None:
            shifts += entries.row_shifts[:, : shifts.shape[1]]
        if self.pattern:
            cells, counts = pattern_features(entries)
            shifts += Linear(*self.pattern[0])(cells)
            shifts += Linear(*self.pattern[1])(np.clip(counts, *self.count_range))
        doubts = None if entries.row_doubts is None else np.hsplit(entries.row_doubts, 2)[0]
        return replace(entries, row_shifts=shifts, row_doubts=doubts)

    def mend_empty(self, rows: Gaussians, entries: Entries, variances: Array) -> None:
        """`entries` are not yet `shifted`, and `variances` are those of all rows."""
        empty, shifts = np.diff(entries.indptr) == 0, entries.row_shifts
        rows.means[empty] = 0.0 if shifts is None else shifts[empty, rows.size :]
        if rows.covariances.size:
            rows.covariances[empty] = pack(
                np.diag(variances) if shifts is None else self.cold_covariance
            )
            if entries.row_doubts is not None:
                rows.covariances[empty] += np.hsplit(entries.row_doubts, 2)[1][empty]
