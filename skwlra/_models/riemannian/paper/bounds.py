"""The κ-confinement ρ = ‖x‖² of Section 3.3, under the paper's bound on κ and a sharper one."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from skwlra._utils.checks import check_integer, check_number


@dataclass(frozen=True)
class Confinement:
    """The constants of Definition 2.5. With steps of at most `kappa`, ‖x‖² stays within `rho1`."""

    kappa: float
    rho0: float
    rho1: float


def confinement(
    a: float,
    k: int,
    lambda_: float,
    kappa: float,
    *,
    x0: ArrayLike | None = None,
    bound: Literal["paper", "sharp"] = "paper",
) -> Confinement:
    """The constants that make ρ = ‖x‖² a κ-confinement, and so bound Algorithm 3.20's iterates.

    Parameters
    ----------
    a : float
        The largest *squared* entry of A (Definition 3.13).
    k : int
        The rank.
    lambda_ : float
        The penalty λ > 0.
    kappa : float
        The largest learning rate.
    x0 : array-like of shape (k,), optional
        The x of the initial iterate. `rho1` is then at least ‖x0‖².
    bound : {"paper", "sharp"}, default="paper"
        "paper" needs κ < λ/(4k + 2λ²), which is (3.21), and gives (3.24) and (3.25).

        "sharp" needs κ < 1/(1 + 2λ), which depends on neither k nor, as λ → 0, on λ. With
        q = 1 − 2κλ it gives ρ₀ = q²a / (4λ(1 − κλ)(q − κ)). No step leaves the ball ‖x‖² ≤ ρ₀,
        so any ρ₁ > ρ₀ serves, and the least is returned.

    Returns
    -------
    Confinement
        With attributes `kappa`, `rho0` and `rho1`, where 0 < rho0 < rho1. For a = 0 any positive
        ρ₀ serves, and 1 is returned.

    Raises
    ------
    ValueError
        If `kappa` is outside the chosen bound.

    See Also
    --------
    adaptive_sgd : The algorithm that these constants confine.

    Examples
    --------
    >>> from skwlra import confinement
    >>> paper = confinement(25.0, 2, 0.05, 0.005)
    >>> round(paper.rho0, 1), round(paper.rho1, 1)
    (726.8, 727.5)

    The sharper bound allows steps a hundred times as long, in a smaller ball:

    >>> round(confinement(25.0, 2, 0.05, 0.5, bound="sharp").rho0, 1)
    257.1
    """
    if not (isinstance(a, Real) and 0 <= a < math.inf):
        raise ValueError(
            f"a must be the largest squared entry of A, a finite number of at least 0, got {a!r}."
        )
    a = float(a)
    k = check_integer("k", k, 1)
    lambda_ = check_number("lambda_", lambda_)
    kappa = check_number("kappa", kappa)
    if bound not in ("paper", "sharp"):
        raise ValueError(f"bound must be 'paper' or 'sharp', got {bound!r}.")
    if kappa >= (paper_limit(k, lambda_) if bound == "paper" else sharp_limit(lambda_)):
        raise ValueError(
            f"kappa={kappa!r} is too large for bound={bound!r}. {_describe_limits(k, lambda_)}"
        )

    if bound == "paper":
        rho0 = paper_rho0(a, k, lambda_, kappa) or 1.0
        reach = paper_reach(a, k, lambda_, kappa, rho0)
    else:
        rho0 = reach = sharp_rho0(a, lambda_, kappa) or 1.0
    # Definition 2.5 needs ρ₀ < ρ₁, also where a tiny κ is lost in rounding.
    rho1 = max(reach, math.nextafter(rho0, math.inf), _initial_rho(x0, k))
    if not math.isfinite(rho1):
        raise ValueError("rho1 overflows. Scale A and x0 down, or raise lambda_.")
    return Confinement(kappa, rho0, rho1)


def check_kappa(kappa: float | None, k: int, lambda_: float) -> float:
    """A κ that one of the two bounds covers. None stands for 0.9 of (3.21)."""
    kappa = check_number("kappa", 0.9 * paper_limit(k, lambda_) if kappa is None else kappa)
    # The paper's limit is the larger one when λ > 4k.
    if kappa >= max(paper_limit(k, lambda_), sharp_limit(lambda_)):
        raise ValueError(
            f"kappa={kappa!r} is too large to guarantee convergence. {_describe_limits(k, lambda_)}"
        )
    return kappa


def paper_limit(k: int, lambda_: float) -> float:
    """(3.21)."""
    return lambda_ / (4 * k + 2 * lambda_ * lambda_)


def paper_rho0(a: float, k: int, lambda_: float, kappa: float) -> float:
    """(3.24), with the denominator factored so that it stays positive up to the limit."""
    return (1 + 16 * k * kappa) * a / (4 * lambda_) / (1 - kappa / paper_limit(k, lambda_))


def paper_reach(a: float, k: int, lambda_: float, kappa: float, rho0: float) -> float:
    """The left side of (3.19): how far one step from within ρ₀ can go."""
    return rho0 + a * kappa + (16 * k * a + 8 * lambda_**2 * rho0 + 16 * k * rho0) * kappa**2


def sharp_limit(lambda_: float) -> float:
    return 1 / (1 + 2 * lambda_)


def sharp_rho0(a: float, lambda_: float, kappa: float) -> float:
    q = 1 - 2 * kappa * lambda_
    margin = 1 - kappa / sharp_limit(lambda_)  # q − κ, in a form that stays positive
    return q**2 * a / (4 * lambda_) / ((1 - kappa * lambda_) * margin)


def _describe_limits(k: int, lambda_: float) -> str:
    return (
        f"The paper's bound (3.21) needs kappa < {paper_limit(k, lambda_):.6g}, "
        f"and the sharp bound needs kappa < {sharp_limit(lambda_):.6g}."
    )


def _initial_rho(x0: ArrayLike | None, k: int) -> float:
    if x0 is None:
        return 0.0
    x = np.asarray(x0, dtype=np.float64)
    if x.shape != (k,) or not np.isfinite(x).all():
        raise ValueError(f"x0 must be a vector of k={k} finite numbers, got {x0!r}.")
    with np.errstate(over="ignore"):
        return float(x @ x)
