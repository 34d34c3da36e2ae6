"""Real fits of `RiemannianWLRA`, with every pass of their last descent written down.

A fit is watched through `Objective.evaluate` and `Progress.record`, and is not changed by that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from skwlra import RiemannianWLRA
from skwlra._optim.metric import Metric
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.point import Point
from skwlra._optim.solvers.progress import Progress
from verification._claim import Context
from verification._literal import Array
from verification.claims.estimators._problems import (
    CENTERS,
    RANK,
    SCALES,
    Matrix,
    draw,
    typical_lam,
)
from verification.claims.estimators._reading import fitted, problem_and_formula
from verification.claims.estimators._reduced import Reduced

_TALL, _WIDE = (20, 8), (8, 20)
# Below this share of the objective, a gradient leads to steps whose gain is lost in rounding.
_VISIBLE = 1e-5


class Pass(NamedTuple):
    """One row of `history_`."""

    stage: str
    kept: Evaluation  # where the descent stands after it
    tried: Array  # the last point that it evaluated
    rows: list[int]  # how many each of its evaluations read


class Trial(NamedTuple):
    """A step on all rows, with its figures recomputed."""

    stage: str
    origin: Evaluation
    gradient: Array
    step: Array
    rise: float
    is_kept: bool

    @property
    def slope(self) -> float:
        return float(np.vdot(self.gradient, self.step))


@dataclass(frozen=True)
class Run:
    model: RiemannianWLRA
    settings: dict[str, Any]
    literal: Reduced
    objective: Objective
    passes: list[Pass]

    @property
    def n_rows(self) -> int:
        """Of the matrix as it is solved."""
        return self.literal.matrix.X.shape[self.literal.is_transposed]

    @property
    def full_passes(self) -> list[Pass]:
        return [each for each in self.passes if each.rows[-1] == self.n_rows]

    @cached_property
    def iterates(self) -> list[Evaluation]:
        """The distinct points that passes of all rows have kept."""
        return list({id(each.kept): each.kept for each in self.full_passes}.values())

    def trials(self) -> list[Trial]:
        """From the first pass of all rows on, and until rounding hides what a step gains."""
        literal, found = self.literal, []
        for before, after in pairwise(self.full_passes):
            origin = before.kept.point.stacked
            value, gradient = literal.value(origin), literal.gradient(origin)
            if np.linalg.norm(gradient) < _VISIBLE * value:
                break
            step, rise = literal.step(origin, after.tried), literal.value(after.tried) - value
            is_kept = np.array_equal(after.kept.point.stacked, after.tried)
            found.append(Trial(after.stage, before.kept, gradient, step, rise, is_kept))
        return found

    def inverse_metric(self, at: Evaluation) -> Callable[[Point, Array], Array]:
        """skwlra's M⁻¹ as it is measured `at` an iterate. It takes a point and a tangent there."""
        metric = Metric(self.objective, at)
        return lambda point, tangent: metric.solve(point, Point(tangent)).stacked


def watched(matrix: Matrix, settings: dict[str, Any], rng: np.random.Generator) -> Run:
    evaluate, record = Objective.evaluate, Progress.record
    evaluated: list[tuple[Objective, Array, int]] = []
    recorded: list[tuple[Progress, Objective, Pass]] = []

    def on_evaluate(objective: Objective, point: Point, *others: Any, **options: Any) -> Evaluation:
        rows = (options.get("batch") or objective.source).shape[0]
        evaluated.append((objective, point.stacked.copy(), rows))
        return evaluate(objective, point, *others, **options)

    def on_record(
        progress: Progress, stage: str, objective: Objective, at: Evaluation, *others: Any
    ) -> None:
        own = [(point, rows) for owner, point, rows in evaluated if owner is objective]
        evaluated.clear()
        recorded.append((progress, objective, Pass(stage, at, own[-1][0], [n for _, n in own])))
        record(progress, stage, objective, at, *others)

    with (
        patch.object(Objective, "evaluate", on_evaluate),
        patch.object(Progress, "record", on_record),
    ):
        model = fitted(RiemannianWLRA(**settings), matrix, rng)
    last, objective, _ = recorded[-1]
    passes = [each for progress, _, each in recorded if progress is last]
    if [each.stage for each in passes] != list(model.history_["stage"]):
        raise AssertionError("The descent that was watched is not the one in history_.")
    literal = Reduced.of(matrix, *problem_and_formula(matrix, settings | {"lam": model.lam_}))
    return Run(model, settings | {"shape": matrix.X.shape}, literal, objective, passes)


def runs(
    context: Context,
    name: str,
    *variants: dict[str, Any],
    dear: Sequence[dict[str, Any]] = (),
    during: Callable[[], AbstractContextManager] = nullcontext,
) -> Iterator[Run]:
    """Under both penalties and every centring, tall and wide. Each of these has every variant.

    The `dear` variants are each run on only two of the twelve, unless the context is thorough.
    """
    rng = context.rng(name)
    kinds = list(product(("frobenius", "nuclear"), CENTERS, (_TALL, _WIDE)))
    chosen = list(product(variants, kinds))
    for variant in dear:
        chosen += [(variant, kinds[i]) for i in rng.permutation(len(kinds))[: context.count(2, 12)]]
    for variant, (penalty, center, shape) in chosen * context.count(1, 3):
        matrix = draw(rng, shape, center, weight_ratio=100.0)
        matrix = matrix.in_units(2 ** rng.uniform(-1, 1, shape[1]))
        scale = SCALES[rng.integers(len(SCALES))]
        settings = {"n_components": RANK, "penalty": penalty, "center": center, "scale": scale}
        settings["lam"] = typical_lam(rng, matrix, penalty, scale)
        with during():
            run = watched(matrix, settings | variant, rng)
        yield run
