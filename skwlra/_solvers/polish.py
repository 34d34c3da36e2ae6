"""Which full-batch method finishes a fit."""

from skwlra._objective import Evaluation, Objective
from skwlra._solvers.gauss_newton import cost_in_passes, gauss_newton
from skwlra._solvers.lbfgs import lbfgs
from skwlra._solvers.progress import Progress

# L-BFGS ends most problems within this many passes.
_LEAST_WAIT = 20


def _wait(objective: Objective, rank: int, max_iter: int) -> float:
    """The passes after which Gauss-Newton takes over: those that a few of its steps would cost."""
    cost = cost_in_passes(objective, rank)
    # Without a penalty, valleys are so narrow that L-BFGS may never reach their end.
    dearest, steps, share = (300, 3, 1 / 4) if objective.lam == 0 else (60, 10, 2 / 3)
    return max_iter if cost > dearest else max(_LEAST_WAIT, min(steps * cost, share * max_iter))


def polish(
    method: str, objective: Objective, current: Evaluation, progress: Progress
) -> Evaluation:
    if method == "gauss-newton":
        return gauss_newton(objective, current, progress)
    # Gauss-Newton leaves out the curvature that balances the nuclear penalty, and is slow on it.
    if method == "lbfgs" or not objective.on_stiefel:
        return lbfgs(objective, current, progress)
    wait = _wait(objective, len(current.gram), progress.max_iter)
    return gauss_newton(objective, lbfgs(objective, current, progress, wait), progress)
