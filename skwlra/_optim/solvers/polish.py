"""Which full-batch method finishes a fit."""

from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.solvers.gauss_newton import cost_in_passes, gauss_newton
from skwlra._optim.solvers.lbfgs import lbfgs
from skwlra._optim.solvers.progress import Progress

# L-BFGS ends most problems within this many passes.
_LEAST_WAIT = 20
# The dearest step that is taken, in passes; how many such steps to wait for; and the most of
# `max_iter` to wait for. Without a penalty, valleys are so narrow that L-BFGS may never end.
_PENALISED, _UNPENALISED = (60, 10, 2 / 3), (300, 3, 1 / 4)


def _wait(objective: Objective, rank: int, max_iter: int) -> float:
    """The passes after which Gauss-Newton takes over: those that a few of its steps would cost."""
    cost = cost_in_passes(objective, rank)
    dearest, steps, share = _PENALISED if objective.lam else _UNPENALISED
    return max_iter if cost > dearest else max(_LEAST_WAIT, min(steps * cost, share * max_iter))


def polish(
    method: str, objective: Objective, current: Evaluation, progress: Progress
) -> Evaluation:
    # Gauss-Newton leaves out the curvature that balances a penalty on V against that on Z, and
    # overstates that of a robust loss.
    _, on_factor = objective.penalty.curvature
    if method == "auto" and not on_factor and objective.loss.is_squared:
        wait = _wait(objective, len(current.gram), progress.max_iter)
        current, method = lbfgs(objective, current, progress, wait), "gauss-newton"
    if method == "gauss-newton":
        current = gauss_newton(objective, current, progress)
    return lbfgs(objective, current, progress)
