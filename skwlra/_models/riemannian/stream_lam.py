"""Lowering a stream's automatic lam, if its early rows had far less signal than the later ones."""

from skwlra._backend.cells import standardized
from skwlra._backend.regression import Regression
from skwlra._data.source import Block
from skwlra._optim.objective import Objective
from skwlra._optim.penalties.base import LAM_STEP
from skwlra._optim.point import Point
from skwlra._selection.search import SETTLED, Difference, grouped
from skwlra._utils.typing import Array


def _left_out_losses(block: Block, regression: Regression) -> tuple[Array]:
    entries = block.own_entries
    weights = standardized(entries, regression.scaling)[1]
    rows = block.first_row + block.rows[entries.row_indices()]
    return (grouped(rows, weights * regression.left_out(block).errors ** 2),)


def lowered_lam(objective: Objective, point: Point) -> float:
    """As low as predicts a new batch markedly better, each entry from the rest of its row.

    The `point` has not met the batch, so nothing need be hidden from it.
    """

    def losses(lam: float) -> Array:
        regression = objective.with_lam(lam).regression(point)[0]
        return objective.source.sum(_left_out_losses, regression)[0]

    lam, here = objective.lam, losses(objective.lam)
    while Difference.of((1 - SETTLED) * here - (below := losses(lam / LAM_STEP))).is_clear:
        lam, here = lam / LAM_STEP, below
    return float(lam)
