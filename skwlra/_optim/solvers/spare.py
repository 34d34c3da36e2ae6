"""Starts for precise data of a lower rank than was asked for.

A penalty on all cells gains by spending a spare component on cancelling the others in the largest
gaps. The entries do not see such a component, so no later descent undoes it, however weak its own
penalty. The start is therefore cut to the components that the entries need, and the others begin
anew, from nothing.
"""

from dataclasses import replace

import numpy as np

from skwlra._optim.objective import Objective
from skwlra._optim.solvers.polish import polish
from skwlra._optim.solvers.progress import Progress
from skwlra._optim.start import Start, random_start
from skwlra._optim.stiefel import qf
from skwlra._robust.scale import degrees_of_freedom

# The share of the variance that is left. Above it, no fill can be off by over ten times the noise
# unless it is further off than the offsets alone.
_PRECISE = 0.1**2
# Found by trial: after 30 passes of L-BFGS alone, a rank that suffices could still seem too low.
_STOPPING = 80, 1e-3


def _unpenalised(objective: Objective, start: Start) -> tuple[Start, float]:
    end = polish("auto", objective, start.evaluate(objective), Progress(*_STOPPING))
    return Start.at(objective, end), end.value


def without_spare_components(objective: Objective, start: Start) -> Start:
    """Of the least rank beyond which a fit gains only by noise, if a large component is spare."""
    (m, n), size = objective.source.filled_shape, objective.source.size
    # Next to none. Without any, the polish would take even its dearest steps.
    objective, rank = (
        objective.with_lam(objective.rounding_floor / size),
        len(start.singular_values),
    )
    if rank == 1 or start.evaluate(objective).value > _PRECISE * size:
        return start
    best, loss = _unpenalised(objective, start)
    noise = loss / degrees_of_freedom(size, rank * (m + n - rank))
    # Twice the squared norm of a matrix of noise (Bai and Yin, 1988), since noise is seldom even.
    gain = 2 * (m**0.5 + n**0.5) ** 2 * noise + objective.rounding_floor
    # Spare components that are small do no harm, and lie better than random ones would.
    tried = int(np.sum(_PRECISE * start.singular_values**2 * objective.density > gain)) - 1
    too_few, enough = 0, tried + 1
    while too_few < tried:
        fewer, own = _unpenalised(objective, best.leading(tried))
        if own <= loss + (rank - tried) * gain:
            start, best, enough = fewer, fewer, tried
        else:
            too_few = tried
        tried = (too_few + enough) // 2
    return start


def widened(objective: Objective, start: Start, rank: int) -> Start:
    """With components of no size in random directions, up to that rank."""
    count = rank - len(start.singular_values)
    if count <= 0:
        return start
    like = replace(start, basis=np.empty((len(start.basis), count)))
    more = random_start(objective, like, np.random.default_rng(0)).basis
    sizes = np.pad(start.singular_values, (0, count))
    return Start(qf(np.hstack([start.basis, more])), sizes, start.offsets)
