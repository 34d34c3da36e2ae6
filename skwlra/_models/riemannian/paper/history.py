"""A run of the iteration that records the paper's quantities on the way."""

import math
from dataclasses import dataclass

import numpy as np

from skwlra._backend.kernels.entrywise import CellDistribution, add_expected_gradient
from skwlra._models.riemannian.paper.iteration import OVERFLOW_MESSAGE, EntrywiseSGD
from skwlra._models.riemannian.paper.start import Point
from skwlra._optim.stiefel import projection
from skwlra._utils.typing import Array


@dataclass(frozen=True, eq=False)
class SGDResult:
    """The last iterate, whose matrix is `(U * x) @ V.T`, and the history of the run."""

    U: Array
    x: Array
    V: Array
    history: dict[str, Array]


def run_with_history(
    sgd: EntrywiseSGD, n_steps: int, draws: Array | None, record_every: int | None
) -> SGDResult:
    """Run from step 0, on `draws` if given. The first and the last step are always recorded."""
    records = [_record(sgd)]
    while sgd.step_count < n_steps:
        count = min(record_every or n_steps, n_steps - sgd.step_count)
        if draws is None:
            sgd.run(count)
        else:
            sgd.visit(draws[sgd.step_count : sgd.step_count + count])
        records.append(_record(sgd))
    history = {key: np.array([record[key] for record in records]) for key in records[0]}
    return SGDResult(*sgd.point(), history)


def loss_and_gradient(cells: CellDistribution, lambda_: float, point: Point) -> tuple[float, Point]:
    """F̂ and the Riemannian gradient of G, which is the expectation of (3.12)."""
    U, x, V = point
    by_U, by_x, by_V = gradient = np.zeros_like(U), np.zeros_like(x), np.zeros_like(V)
    loss = add_expected_gradient(cells, lambda_, point, gradient, tuple(np.empty((3, len(x)))))
    return loss, (projection(U, by_U), by_x, projection(V, by_V))


def _record(sgd: EntrywiseSGD) -> dict[str, float]:
    _, x, _ = point = sgd.point()
    with np.errstate(over="ignore", invalid="ignore"):
        loss, gradient = loss_and_gradient(sgd.cells, sgd.lambda_, point)
        rho = x @ x
        record = {
            "step": sgd.step_count,
            "objective": loss + sgd.lambda_ * rho,
            "loss": loss,
            "gradient_norm": math.hypot(*(np.linalg.norm(part) for part in gradient)),
            "learning_rate": sgd.learning_rate,
            "rho": rho,
        }
    if not all(math.isfinite(value) for value in record.values()):
        raise FloatingPointError(OVERFLOW_MESSAGE)
    return record
