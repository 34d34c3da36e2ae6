"""Moving a stream's automatic lam, if its early rows had far less signal, noise or gaps."""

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


def lam_for_gaps(objective: Objective, rank: int, loss: float, variance: float) -> float:
    """After complete rows, which needed none, and left that `loss` for each entry.

    It is their noise over the `variance` of an average score, as in a normal prior.
    """
    n_columns, size = objective.source.shape[1], rank + len(objective.offsets.row_ridges)
    noise = loss * n_columns / max(n_columns - size, 1)
    return float(noise / max(variance, noise))


def revised_lam(objective: Objective, point: Point, share: float) -> float:
    """Towards one that predicts a new batch markedly better, each entry from the rest of its row.

    The `point` has not met the batch, so nothing need be hidden from it. A batch that it has yet to
    learn from looks like noise, and so raises lam only by its `share` of all rows, and only towards
    the lam that halves a typical row's fit.
    """

    def losses(lam: float) -> Array:
        regression = objective.with_lam(lam).regression(point)[0]
        return objective.source.sum(_left_out_losses, regression)[0]

    def last_better(candidate: float, step: float) -> float:
        lam, here = objective.lam, first
        while Difference.of((1 - SETTLED) * here - (there := losses(candidate))).is_clear:
            lam, here, candidate = candidate, there, candidate * step
        return float(lam)

    first = losses(objective.lam)
    if (lower := last_better(objective.lam / LAM_STEP, 1 / LAM_STEP)) < objective.lam:
        return lower
    # Below this, lam hardly shrinks a typical row, and the errors may be flat.
    higher = last_better(max(objective.lam * LAM_STEP, SETTLED * objective.density), LAM_STEP)
    return objective.lam + share * max(min(higher, objective.density) - objective.lam, 0.0)
