"""The leading singular vectors of W∘(A − offsets), by a few subspace iterations."""

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._optim.offsets import Offsets
from skwlra._optim.stiefel import quick_qr, thin_svd
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._utils.typing import Array

_POWER_STEPS = 3
# Spare vectors, for ranks that are too few to find each other's.
_OVERSAMPLING, _FEW = 4, 16
# In mean sums of weights. Undamped, the fullest rows and columns would claim the components.
_DAMPED_FROM = 2.0


@skips_zeros()
def _power_block(
    block: Block, regression: Regression, offsets: Offsets, known: dict | None, *caps: float
) -> tuple:
    """Where blocks run here, their row offsets are `known` from the first step on."""
    known, top = {} if known is None else known, block.first_row + block.rows[0]
    if top not in known:
        known[top] = offsets.of_rows(block, regression.scaling)
    return (regression.power_step(block, *known[top], *caps),)


def leading_subspace(
    source: Source,
    scaling: Array,
    offsets: Offsets,
    rank: int,
    rng: np.random.Generator,
    caps: tuple[float, float] = (np.inf, np.inf),
    column_factors: Array | float = 1.0,
) -> tuple[Array, Array]:
    """The right singular vectors and the singular values. `caps` are those of `power_step`."""
    width = min(max(rank, min(rank + _OVERSAMPLING, _FEW)), source.shape[1])
    products = rng.standard_normal((source.shape[1], width))
    factors = np.reshape(column_factors, (-1, 1))
    known: dict | None = {} if source.is_local and offsets.direction is not None else None
    for step in range(_POWER_STEPS):
        basis = quick_qr(products)[0] if step else products / np.linalg.norm(products, axis=0)
        regression = Regression.of(scaling, factors * basis, np.zeros(width), source.dtype)
        regression = offsets.residuals_of(regression)
        products = factors * source.sum(_power_block, regression, offsets, known, *caps)[0]
    vectors, squares, _ = thin_svd(products)
    return vectors[:, :rank], np.sqrt(squares[:rank])


def spectral_axes(
    source: Source,
    scaling: Array,
    offsets: Offsets,
    masses: Array,
    rank: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """A guess at those of A itself, from each column's sum of weights."""
    n_rows, n_columns = source.shape
    row_mass, column_mass = (_DAMPED_FROM * masses.sum() / count for count in source.shape)
    factors, caps = (1 + masses / column_mass) ** -0.5, (WEIGHT_CAP, row_mass)
    basis, values = leading_subspace(source, scaling, offsets, rank, rng, caps, factors)
    # W∘A is about A times the mean weight, and an average row and column have been damped.
    values = values * (1 + 1 / _DAMPED_FROM) ** 1.5 * (n_rows * n_columns / masses.sum())
    return thin_svd(basis * factors[:, None] * values)[:2]
