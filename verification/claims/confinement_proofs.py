"""The algebra of Section 3.3 and of the sharper bound, for all sizes.

Let c = u_τ ∘ v_γ, so that p = c·x and ‖c‖ ≤ 1. The x part of (3.12) is −2(r − p)·c + 2λx, with
r the cell's entry. Everything here is an inner product of x and c, and two vectors of any length
lie in a plane. So c = (t, 0) and x = (y, z) lose nothing, and k is a free symbol in the bounds.

Each inequality is proved by writing its margin as a sum of non-negative terms.
"""

from typing import Any

import numpy as np
import sympy

from skwlra._models.riemannian.paper import bounds
from verification import _literal
from verification._algebra import equal, kernel_gradient, nonnegative, proof
from verification._claim import Claim, Context, Finding

r, t, y, z = sympy.symbols("r t y z", real=True)
k, lambda_, kappa, rho0 = sympy.symbols("k lambda kappa rho0", positive=True)
a, s = sympy.symbols("a s", nonnegative=True)
u, x, v = np.array([t, 0]), np.array([y, z]), np.array([1, 1])
rho, p = y**2 + z**2, t * y
e = r - p

# The hypotheses, each as a symbol for a quantity that is not negative.
in_a, in_c, in_k, in_s = sympy.symbols("in_a in_c in_k in_s", nonnegative=True)
room = sympy.Symbol("room", nonnegative=True)  # one more, which each proof names
gap = sympy.Symbol("gap", positive=True)  # how far κ is within its bound
_GIVEN = {in_a: a - r**2, in_c: 1 - t**2, in_k: k - 1, in_s: kappa - s}

_HESSIAN_BOUND = 16 * (2 * k * a + 2 * k * rho + lambda_**2 * rho)  # (3.17)
_MARGIN_3_16 = -a + 4 * lambda_ * rho - 8 * kappa * (2 * k * a + 2 * k * rho + lambda_**2 * rho)
_SLACK_3_13 = (r - 2 * p) ** 2 + in_a
_SLACK_3_17 = (
    8 * ((e * t + lambda_ * y) ** 2 + (lambda_ * z) ** 2)
    + 16 * e**2 * (in_k + in_c)
    + 16 * k * ((r + p) ** 2 + 2 * in_a + 2 * (z**2 + y**2 * in_c))
)


def _rho_after(step: Any) -> Any:
    """ρ after a step along the kernel's gradient."""
    return np.sum((x - step * kernel_gradient(r, lambda_, u, x, v)[1]) ** 2)


def _inner_and_hessian() -> tuple[Any, Any]:
    """⟨∇ρ, ∇g⟩ and Hess(ρ∘R)(∇g, ∇g), the latter at the base vector −s∇g."""
    after = _rho_after(s)
    return -after.diff(s).subs(s, 0), after.diff(s, 2)


def _inner_product(context: Context) -> Finding:
    inner, _ = _inner_and_hessian()
    return proof(
        {
            "the identity": equal(inner, -4 * e * p + 4 * lambda_ * rho),
            "the bound": nonnegative(inner - (-a + 4 * lambda_ * rho), _SLACK_3_13, _GIVEN),
        }
    )


def _curvature(context: Context) -> Finding:
    inner, hessian = _inner_and_hessian()
    return proof(
        {
            "(3.14)": equal(hessian, _literal.hessian_form(r, lambda_, u, x, v)),
            "(3.17), which is (3.20)": nonnegative(_HESSIAN_BOUND - hessian, _SLACK_3_17, _GIVEN),
            "(3.16) gives (3.15)": nonnegative(
                inner - kappa / 2 * hessian,
                _SLACK_3_13 + room + kappa / 2 * _SLACK_3_17,
                _GIVEN | {room: _MARGIN_3_16},
            ),
        }
    )


def _reach(context: Context) -> Finding:
    reach = bounds.paper_reach(a, k, lambda_, kappa, rho0)
    slack = (
        room * (1 + kappa**2 * (16 * k + 8 * lambda_**2))
        + s * (_SLACK_3_13 + 4 * lambda_ * rho)
        + s**2 / 2 * _SLACK_3_17
        + in_s * (a + (kappa + s) * _HESSIAN_BOUND / 2)
    )
    return proof(
        {
            "skwlra has (3.19)": equal(reach, _literal.reach(a, k, lambda_, kappa, rho0)),
            "(3.18)": nonnegative(reach - _rho_after(s), slack, _GIVEN | {room: rho0 - rho}),
        }
    )


def _proposition(context: Context) -> Finding:
    limit, least = bounds.paper_limit(k, lambda_), bounds.paper_rho0(a, k, lambda_, kappa)
    given = {gap: limit - kappa, room: rho - least}
    scale = 16 * k + 8 * lambda_**2
    allowed = (4 * lambda_ * rho0 - a) / (scale * rho0 + 16 * k * a)  # (3.23), at ‖x‖² = ρ₀
    growth = sympy.expand(bounds.paper_reach(a, k, lambda_, kappa, rho0) - rho0)
    return proof(
        {
            "skwlra has (3.21)": equal(limit, _literal.kappa_limit(k, lambda_)),
            "skwlra has (3.24)": equal(least, _literal.rho0(a, k, lambda_, kappa)),
            "ρ₀ ≥ a/(4λ)": nonnegative(
                least - a / (4 * lambda_),
                a * kappa * (64 * k * lambda_ + scale) / (4 * lambda_ * scale * gap),
                given,
            ),
            "(3.22) is (3.23) at ρ₀": equal(allowed.subs(rho0, least), kappa),
            "(3.23) increases": bool(sympy.factor(allowed.diff(rho0)).is_nonnegative),
            "(3.16) holds from ρ₀ up": nonnegative(_MARGIN_3_16, scale * gap * room, given),
            "ρ₀ < ρ₁": bool(growth.is_positive),
        }
    )


def _sharp(context: Context) -> Finding:
    q, radius = 1 - 2 * kappa * lambda_, bounds.sharp_rho0(a, lambda_, kappa)
    given = _GIVEN | {gap: q - kappa}
    inner, hessian = _inner_and_hessian()
    after = _rho_after(kappa)
    slack = (
        4 * kappa * gap * (e - q * r / (2 * gap)) ** 2
        + 4 * kappa**2 * e**2 * in_c
        + kappa * q**2 * in_a / gap
    )
    shrink = 2 * kappa * lambda_ * (1 + kappa + gap)  # 1 − q²
    squares = np.sum(kernel_gradient(r, lambda_, u, x, v)[1] ** 2)
    return proof(
        {
            "skwlra's limit means κ < q": equal(
                (bounds.sharp_limit(lambda_) - kappa) * (1 + 2 * lambda_), q - kappa
            ),
            "‖x⁺‖² ≤ q²‖x‖² + (1 − q²)ρ₀": nonnegative(
                q**2 * rho + (1 - q**2) * radius - after, slack, given
            ),
            "(2.2) at s = κ": nonnegative(
                radius - after, q**2 * room + slack, given | {room: radius - rho}
            ),
            "shorter steps stay below the chord": nonnegative(
                (1 - s / kappa) * rho + s / kappa * after - _rho_after(s), s * in_s * squares, given
            ),
            "(2.3)": nonnegative(
                inner - kappa / 2 * hessian,
                (shrink * room + slack) / kappa,
                given | {room: rho - radius},
            ),
        }
    )


CLAIMS: list[Claim] = [
    Claim(
        "confinement-inner",
        "(3.13), Lemma 3.15",
        "⟨∇ρ, ∇g⟩ = −4(a_τγ − p)p + 4λρ ≥ −a + 4λρ.",
        "exact",
        "all sizes",
        _inner_product,
    ),
    Claim(
        "confinement-curvature",
        "(3.14)-(3.17), (3.20), Lemma 3.17",
        "The Hessian is at most 16(2ka + 2kρ + λ²ρ), so (3.16) gives (3.15).",
        "exact",
        "all sizes",
        _curvature,
    ),
    Claim(
        "confinement-reach",
        "(3.18), (3.19), Lemma 3.18",
        "A step of at most κ from within ρ₀ ends within skwlra's ρ₁.",
        "exact",
        "all sizes",
        _reach,
    ),
    Claim(
        "confinement-paper",
        "(3.21)-(3.24), Proposition 3.19",
        "skwlra's bound on κ and its ρ₀ are the printed ones, and give (3.16).",
        "exact",
        "all sizes",
        _proposition,
    ),
    Claim(
        "confinement-sharp",
        "Definition 2.5",
        "Beyond the paper: ρ is a κ-confinement for every κ < 1/(1 + 2λ), with skwlra's ρ₀.",
        "exact",
        "all sizes",
        _sharp,
    ),
]
