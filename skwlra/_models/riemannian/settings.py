"""`RiemannianWLRA`'s parameters, checked."""

from dataclasses import dataclass
from typing import Any

from skwlra._optim.losses import LIKELIHOODS, LOSSES, Likelihood, loss_named
from skwlra._optim.penalties import PENALTIES
from skwlra._robust.pilot import Pilot
from skwlra._utils.checks import (
    check_choice,
    check_fit_count,
    check_flag,
    check_integer,
    check_n_components,
    check_n_jobs,
    check_number,
    check_verbose,
)


@dataclass(frozen=True)
class Settings:
    """Among the numbers, None stands for "auto"."""

    rank: int  # 1 until the data has decided, if `share` is given
    share: float | None  # of the variance, to be explained. 1 stands for the full rank
    lam: float | None
    penalty: str
    loss: str
    center: str | None
    scale: str | None
    solver: str
    polish: str | None
    kappa: float | None
    alpha: float | None
    epsilon: float
    batch_size: int | None
    max_iter: int
    tol: float
    n_init: int
    warm_start: bool
    verbose: int
    pilot: Pilot  # under a robust loss
    first_batch: bool = False  # of a stream, whose rows are not kept

    @property
    def is_robust(self) -> bool:
        return loss_named(self.loss).is_robust

    @property
    def likelihood(self) -> Likelihood | None:
        return LIKELIHOODS.get(self.loss)

    @property
    def polishes_rows(self) -> bool:
        """Whether only the optimum was asked for, and not a particular stochastic method."""
        return self.solver == "adaptive" and self.polish is not None

    @property
    def may_drop_penalty(self) -> bool:
        """Algorithm 3.20 needs one."""
        return self.solver == "adaptive"


def check_settings(parameters: dict[str, Any], pilot: Pilot) -> Settings:
    def check(function: Any, name: str, *arguments: Any, **options: Any) -> Any:
        return function(name, parameters[name], *arguments, **options)

    check_n_jobs(parameters["n_jobs"])
    check(check_flag, "whiten")
    size = check_n_components(parameters["n_components"])
    solver = check(check_choice, "solver", ("adaptive", "entrywise"))
    polish = check(check_choice, "polish", ("auto", "lbfgs", "gauss-newton", None))
    settings = Settings(
        rank=size if isinstance(size, int) else 1,
        share=None if isinstance(size, int) else size or 1.0,
        lam=check(check_number, "lam", zero=True, auto=True),
        penalty=check(check_choice, "penalty", tuple(PENALTIES)),
        loss=check(check_choice, "loss", (*LOSSES, *LIKELIHOODS)),
        center=check(check_choice, "center", (None, "columns", "both")),
        scale=check(check_choice, "scale", (None, "std", "weights")),
        solver=solver,
        polish=None if polish == "auto" and solver == "entrywise" else polish,
        kappa=check(check_number, "kappa", auto=True),
        alpha=check(check_number, "alpha", auto=True),
        epsilon=check(check_number, "epsilon", most=0.5),
        batch_size=check(check_integer, "batch_size", auto=True),
        max_iter=check(check_integer, "max_iter"),
        tol=check(check_number, "tol", zero=True),
        n_init=check_fit_count("n_init", check(check_integer, "n_init")),
        warm_start=check(check_flag, "warm_start"),
        verbose=check_verbose(parameters["verbose"]),
        pilot=pilot,
    )
    if solver == "entrywise" and (settings.penalty != "frobenius" or settings.lam == 0):
        raise ValueError(
            'solver="entrywise" needs penalty="frobenius" and lam > 0, got '
            f'penalty={settings.penalty!r} and lam={parameters["lam"]!r}. Use solver="adaptive".'
        )
    if solver == "entrywise" and settings.loss != "squared":
        raise ValueError(
            f'solver="entrywise" needs loss="squared", got {settings.loss!r}. '
            'Use solver="adaptive".'
        )
    if settings.likelihood and (settings.scale or settings.polish == "gauss-newton"):
        name = "scale" if settings.scale else "polish"
        raise ValueError(
            f"loss={settings.loss!r} does not take {name}={parameters[name]!r}. Leave {name} at "
            "its default."
        )
    return settings
