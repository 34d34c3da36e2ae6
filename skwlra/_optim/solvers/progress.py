"""The monitor of a descent on an `Objective`, which also says how inexactly rows may be solved."""

import math
from collections.abc import Callable

from skwlra._optim.monitor import Monitor
from skwlra._optim.objective import Evaluation, Objective
from skwlra._utils.progress_bar import ProgressBar

# Armijo's constant: a polish keeps a step that gains this share of what its slope promised.
SUFFICIENT_DECREASE = 1e-4
# Rows are solved only as well as the next step needs: to this share of its gain, and at first to
# this share of the objective. The proof of convergence asks that this should end.
_FORCING_TERM, FIRST_INEXACTNESS, _LAST_INEXACT_PASS = 0.05, 0.02, 100
# In shares of `tol`.
_FINAL_INEXACTNESS = 0.1
# A fit goes on while its own step promises more than `tol`. A trial, whose end is only a start or a
# score, is judged by the metric alone once that promise is below this many times `tol`.
_TRIAL_LEEWAY = 100
# Passes without a new low of the predicted decrease, once that is below rounding noise.
_PATIENCE = 8
# The mean loss that singular rows leave of an exact fit.
_EXACT = 1e-20

Listener = Callable[[str, Objective, Evaluation], None]


def shown_on(bar: ProgressBar, title: str, total: int | None = None) -> Listener | None:
    """Begin a stage of the bar, and return what shows each pass on it."""

    def show(stage: str, objective: Objective, at: Evaluation) -> None:
        bar.advance(f"{stage}, objective={objective.reported_value(at.value):.6g}")

    bar.begin(title, total)
    return show if bar.verbose else None


class Progress(Monitor):
    def __init__(
        self,
        max_iter: int,
        tol: float,
        listener: Listener | None = None,
        *,
        inexact: bool = False,
        strict: bool = False,
    ) -> None:
        """An `inexact` fit, such as a trial, may end on rows that are solved only to `tol`.

        Unless it is `strict`, it may also end sooner.
        """
        self._final_inexactness = tol if inexact else _FINAL_INEXACTNESS * tol
        self.leeway = _TRIAL_LEEWAY if inexact and not strict else 1
        super().__init__(max_iter, tol)
        self._listener, self._least_value = listener, math.inf
        self._lowest, self._stalled, self._inexactness = math.inf, 0, FIRST_INEXACTNESS

    @property
    def wants_leverages(self) -> bool:
        """Whether the next pass should measure the metric's leverages, which soon settle."""
        return self.n_iter < 3 or self.n_iter % 8 == 0

    def inexactness(self, at: Evaluation, decrease: float) -> float:
        """How inexactly the next pass may solve the rows, if it is to gain about `decrease`."""
        ending = (
            decrease <= self.tol * at.value or at.value == 0 or self.n_iter >= _LAST_INEXACT_PASS
        )
        wanted = self._final_inexactness if ending else _FORCING_TERM * decrease / at.value
        self._inexactness = min(self._inexactness, wanted)
        return self._inexactness

    def record(
        self, stage: str, objective: Objective, at: Evaluation, learning_rate: float
    ) -> None:
        value = objective.reported_value(at.value)
        norm = objective.reported_gradient_norm(at.gradient)
        self.log(
            at.value, stage=stage, objective=value, gradient_norm=norm, learning_rate=learning_rate
        )
        if self._listener is not None:
            self._listener(stage, objective, at)

    def judge(self, objective: Objective, at: Evaluation, decrease: float) -> None:
        """Set `converged`, given the `decrease` that one more step is predicted to bring.

        In a narrow valley far more is left than that, as the trend of the objective shows. The
        factor is at most the valley's condition number, and N steps of a quasi-Newton method
        after the first resolve one of about N².
        """
        decrease = min(decrease, at.value)
        noise = objective.noise(at.value) + _EXACT * objective.standardization.n_observed
        # Rounding also makes the prediction jump about, so one within the noise is enough.
        has_fallen, self._least_value = (
            at.value < self._least_value - noise,
            min(self._least_value, at.value),
        )
        is_small = decrease <= noise or (self._lowest <= noise and not has_fallen)
        unseen = is_small and self._lowest * 0.9 <= decrease
        self._stalled = self._stalled + 1 if unseen else 0
        self._lowest = min(self._lowest, decrease)
        left = max(decrease, min(self.extrapolated_gain(noise), decrease * (self.n_iter - 1) ** 2))
        self.stop_if_below(left, objective.ordinary_part(at.value), objective.rounding_floor)
        if self.converged:
            self._inexactness = min(self._inexactness, self._final_inexactness)
        self.converged |= self._stalled >= _PATIENCE
        self.converged &= at.inexactness <= self._final_inexactness
