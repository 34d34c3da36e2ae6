"""What a fit keeps for new rows that are unlike its own.

Only a lam that was chosen leaves `transform` free to do more than that penalty says.
"""

from typing import Any

import numpy as np

from skwlra._data.source import Block
from skwlra._models.riemannian.familiar_rows import FamiliarRows
from skwlra._models.riemannian.fit import Fit
from skwlra._models.riemannian.noise import fitted_noise
from skwlra._models.riemannian.row_sizes import RowSizes
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.short_rows import SAMPLED_ROWS, column_noises
from skwlra._models.riemannian.stream import Stream
from skwlra._prediction.heavy_rows import heaviest_weights
from skwlra._prediction.rate_ceilings import log_ceilings
from skwlra._selection.search import SETTLED
from skwlra._utils.typing import Array


def for_short_rows(result: Fit, settings: Settings, stream: Stream) -> dict[str, Any] | None:
    """The fields of a `ShortRowModel`, if the chosen lam may be too small for shorter rows."""
    objective = result.problem.objective
    if settings.lam is not None or settings.likelihood or not objective.penalty_type.only_shrinks:
        return None
    source, measured, model = objective.source, result.problem.measured, result.factors.model
    variances = measured.masses[0] / np.maximum(measured.counts, 1) * measured.scaled_sizes**2
    explained = None
    if result.problem.is_pca and result.lam == 0:
        squares = (result.factors.singular_values.astype(np.float64) / measured.unit) ** 2
        explained = squares @ model.components**2 / source.shape[0]
    # A lam that hardly shrinks a typical row protects no other, however many entries that has.
    strict = objective.lam < SETTLED * objective.density
    by_count = np.asarray(stream.rows_by_count)
    familiar = FamiliarRows.of(source, by_count, measured.weight_factors, strict=strict)
    row_sizes = None
    if source.is_weighted and not measured.equal_weights:
        sample = source.some_rows(SAMPLED_ROWS).entries.in_unit(source.weight_unit)
        regression = model.regression(source.weight_unit, source.dtype)
        scores = regression.solve(Block.of(sample)).astype(np.float64)
        row_sizes = RowSizes.of(sample, scores, regression, result.problem.typical_weights)
    return {
        "sizes": row_sizes and row_sizes._asdict(),
        "familiar": vars(familiar),
        "counts": measured.counts,
        "heaviest": heaviest_weights(source) * source.weight_unit,
        "noises": column_noises(model, source, variances, explained, fitted_noise(model, stream)),
    }


def for_rates(result: Fit, settings: Settings) -> dict[str, Array]:
    """The ceilings of a `LinkedModel` of counts."""
    if settings.lam is not None or settings.loss != "poisson":
        return {}
    source = result.problem.objective.source
    regression: Any = result.factors.model.regression(source.weight_unit, source.dtype)
    return {"log_ceilings": log_ceilings(source, regression)}
