"""The weighted sum of a fit's squared residuals, in the user's weights and units."""

import numpy as np

from skwlra._backend.cells import in_cells, standardized
from skwlra._backend.regression import Regression
from skwlra._data.source import Block, Source
from skwlra._optim.losses.base import Loss
from skwlra._optim.losses.squared import Squared
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._utils.typing import Array


def residual_squares(block: Block, regression: Regression, loss: Loss) -> tuple[Array]:
    """Each column's Σ w·r², in the solvers' units, with the working weights of a `loss`."""
    entries, scores = block.own_entries, regression.solve(block)
    values, weights = standardized(entries, regression.scaling)
    squares = weights * (values - in_cells(entries, scores, regression.design)) ** 2
    return (entries.column_sums(squares * loss.factors(squares)),)


@np.errstate(over="ignore")
def to_chi_squared(model: RidgeModel) -> Array:
    """What turns each column's Σ w·r² from the solvers' units into the user's."""
    return (model.scale.astype(np.float64) * model.unit / np.sqrt(model.weight_factors)) ** 2


@np.errstate(over="ignore", invalid="ignore")
def chi_squared(
    source: Source, model: RidgeModel, weight_unit: float | Array, loss: float
) -> float:
    """The solvers' squared `loss` saves a pass, unless the columns were scaled differently."""
    factors = to_chi_squared(model)
    if not model.loss.is_robust and np.allclose(factors, factors[0], np.finfo(source.dtype).eps, 0):
        return float(loss * factors[0]) if loss else 0.0
    [squares] = source.sum(residual_squares, model.regression(weight_unit, source.dtype), Squared())
    return float(squares[squares > 0] @ factors[squares > 0])
