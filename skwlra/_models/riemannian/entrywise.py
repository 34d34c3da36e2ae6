"""Algorithm 3.20 as a solver: on the data as given, less offsets that were fitted beforehand."""

from dataclasses import replace

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT, with_offsets
from skwlra._models.riemannian.paper import EntrywiseSGD, adaptive_rate, svd_start
from skwlra._optim.metric import Metric
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.stiefel import qf
from skwlra._utils.typing import Array


def _without_offsets(objective: Objective, offsets: Array) -> Entries:
    entries, standardization = objective.source.entries, objective.standardization
    columns, unit = entries.indices, standardization.unit
    values = (entries.values - standardization.center[columns]) / standardization.scale[columns]
    values -= unit * offsets[columns]
    if (direction := objective.offsets.direction) is not None:
        scaling = with_offsets(standardization.scaling, offsets)
        sweeps = objective.source.map(objective.offsets.sweep_rows, scaling)
        row_offsets = np.concatenate([sweep[0] for sweep in sweeps])
        values -= unit * row_offsets[entries.row_indices()] * direction[columns]
    weights = standardization.scaling[columns, WEIGHT]
    if entries.weights is not None:
        weights *= entries.weights
    return replace(entries, values=values, weights=weights, weight_unit=1.0)


def entrywise(
    objective: Objective,
    rank: int,
    offsets: Array,
    basis: Array | None,
    rule: tuple[float, float, float],
    most_passes: int,
    progress: Progress,
    rng: np.random.Generator,
) -> Evaluation:
    """Run passes of one step for each observed entry, under the rule (κ, α, ε).

    Each pass is judged by an exact row solve on its V. Without a `basis`, start from the SVD.
    """
    entries = _without_offsets(objective, offsets)
    frozen = replace(objective, offsets=replace(objective.offsets, fits_columns=False))
    if basis is None:
        start = svd_start(entries, rank, rng)
    else:
        start = _start_from(frozen, Point.of(basis, offsets))
    lambda_ = objective.lam / entries.size
    sgd = EntrywiseSGD(entries, lambda_, start, adaptive_rate(*rule), rng)
    current = None
    while current is None or (progress.running and progress.n_iter < most_passes):
        try:
            sgd.run(entries.size)
        except FloatingPointError as error:
            raise ValueError(
                'solver="entrywise" works on the data as given, and its gradient overflowed. '
                'Pass scale="std", or use solver="adaptive".'
            ) from error
        point = Point.of(sgd.point()[2], offsets)
        current = frozen.evaluate(point, current, measure=progress.wants_leverages)
        progress.record("entrywise", frozen, current, sgd.learning_rate)
        progress.judge(frozen, current, Metric(frozen, current).predicted_decrease(current))
    return current


def _start_from(objective: Objective, point: Point) -> tuple[Array, Array, Array]:
    """The best (U, x, V) whose V spans the same space as the point's."""
    scores = objective.scores(point)[0][:, -point.rank :]
    left, values, rotation = np.linalg.svd(scores, full_matrices=False)
    return left, values * objective.standardization.unit, qf(point.V @ rotation.T)
