"""The constants of `skwlra.confinement`, tried against the compiled step."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from skwlra import adaptive_sgd, confinement
from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper import EntrywiseSGD, adaptive_rate, bounds
from verification import _literal
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification._trials import Trial, trials, worst

Bound = Literal["paper", "sharp"]
_BOUNDS: tuple[Bound, Bound] = ("paper", "sharp")
# So large an α holds η at κ, which is the hardest case for a confinement.
_STEADY_ALPHA = 1e60
# One step changes ρ by as little as 1e-7 of itself, so an excess is known to about 1e-9.
_ROUNDING = 1e-7


class _Setting(NamedTuple):
    a: float
    k: int
    lambda_: float
    kappa: float
    rho0: float
    rho1: float


def _setting(a: float, k: int, lambda_: float, share: float, bound: Bound) -> _Setting:
    """skwlra's constants, for a κ at `share` of skwlra's limit."""
    limit = bounds.paper_limit(k, lambda_) if bound == "paper" else bounds.sharp_limit(lambda_)
    found = confinement(a, k, lambda_, share * limit, bound=bound)
    return _Setting(a, k, lambda_, found.kappa, found.rho0, found.rho1)


def _refuses(function: Callable[[], Any]) -> bool:
    try:
        function()
    except ValueError:
        return True
    return False


def _constants(context: Context) -> Finding:
    rng = context.rng("confinement-constants")
    errors = []
    for _ in range(context.count(200, 5000)):
        k, (a, lambda_) = int(rng.integers(1, 65)), 10 ** rng.uniform((-3, -8), (3, 2))
        limit = _literal.kappa_limit(k, lambda_)
        kappa = rng.uniform(0.01, 0.99) * limit
        rational = Fraction(a), k, Fraction(lambda_), Fraction(kappa)
        rho0 = _literal.rho0(*rational)
        x0 = rng.standard_normal(k) * np.sqrt(float(rho0) / k)  # on either side of the maximum
        rho1 = max(float(_literal.reach(*rational, rho0)), x0 @ x0)
        found = confinement(a, k, lambda_, kappa, x0=x0)
        errors += [abs(found.rho0 / float(rho0) - 1), abs(found.rho1 / rho1 - 1)]
        if not _refuses(partial(confinement, a, k, lambda_, limit * (1 + 1e-9))):
            return Finding("relative error", np.inf, "<=", 1e-12, "A κ above (3.21) was accepted.")
    return Finding("relative error", worst(errors), "<=", 1e-12)


def _excess(setting: _Setting, before: Any, after: Any, outside: bool) -> Any:
    """By how much a step breaks (2.3), or (2.2) if not `outside`, in units of the pull 4κλρ.

    ρ is quadratic along the step, so (2.3) says exactly that a step of κ does not raise it.
    """
    allowed = before if outside else setting.rho1
    return (after - allowed) / (4 * setting.kappa * setting.lambda_ * allowed)


def _compiled_excess(setting: _Setting, trial: Trial, step: float, outside: bool) -> float:
    before, after = trial.step(step).history["rho"]
    return float(_excess(setting, before, after, outside))


def _hardest_step(
    setting: _Setting, outside: bool, rng: np.random.Generator
) -> tuple[Trial, float]:
    """Search for the worst point and step, in the plane of x = (y, z) and u_τ ∘ v_γ = (t, 0)."""
    a, k, lambda_, kappa, rho0, _ = setting

    def decode(unit: Array) -> tuple[Array, ...]:
        size, angle, t, entry, step = unit.T
        # A large x₀ makes ρ₁ as large as one likes, so (2.3) is searched well beyond ρ₀.
        length = np.sqrt(rho0 * (100**size if outside else size))
        cosine = 2 * angle - 1 if k > 1 else np.where(angle < 0.5, -1.0, 1.0)
        step = kappa * (np.ones_like(step) if outside else np.maximum(step, 1e-6))
        y, z = length * cosine, length * np.sqrt(1 - cosine**2)
        return y, z, t, np.sqrt(a) * (2 * entry - 1), step

    def score(unit: Array) -> Array:
        y, z, t, r, step = decode(unit)
        q = 1 - 2 * step * lambda_
        after = (q * y + 2 * step * (r - t * y) * t) ** 2 + (q * z) ** 2
        return _excess(setting, y**2 + z**2, after, outside)

    # Clipping puts many candidates on the faces of the box, where the worst cases lie.
    best = np.full(5, 0.5)
    for spread in np.geomspace(1, 1e-5, 30):
        candidates = np.vstack([best, np.clip(rng.normal(best, spread, (1000, 5)), 0, 1)])
        best = candidates[score(candidates).argmax()]

    y, z, t, r, step = map(float, decode(best))
    U = np.eye(k + 1, k)
    U[0, 0], U[k, 0] = t, np.sqrt(1 - t * t)
    point = U, np.r_[y, z, np.zeros(k)][:k], np.eye(k)
    return Trial(np.full((k + 1, k), r), np.ones((k + 1, k)), lambda_, point, (0, 0)), step


def _worst_case(context: Context) -> Finding:
    rng = context.rng("confinement-search")
    ranks = (1, 2, 5, 3, 8)[: context.count(3, 5)]
    excesses: dict[str, list[float]] = {}
    for bound, k, share in itertools.product(_BOUNDS, ranks, (0.1, 0.6, 0.99)):
        for lambda_ in np.geomspace(0.01, 10, context.count(3, 16)) * rng.uniform(1, 2):
            setting = _setting(10 ** rng.uniform(-1, 2), k, lambda_, share, bound)
            for name, outside in (("(2.2)", False), ("(2.3)", True)):
                excess = _compiled_excess(setting, *_hardest_step(setting, outside, rng), outside)
                excesses.setdefault(f"{name}, {bound} bound", []).append(excess)
    largest = {name: worst(values) for name, values in excesses.items()}
    detail = "; ".join(f"{name}: {value:.2g}" for name, value in largest.items())
    return Finding(
        "excess of ρ over 4κλρ",
        worst(largest.values()),
        "<=",
        _ROUNDING,
        f"{detail}. Zero means that the bound is attained.",
    )


def _random_settings(rng: np.random.Generator, count: int) -> Iterator[tuple[Trial, _Setting]]:
    for trial, bound in zip(trials(rng, count), itertools.cycle(_BOUNDS)):
        a = float(np.max(trial.A**2))
        yield trial, _setting(a, trial.k, trial.lambda_, rng.uniform(0.1, 0.99), bound)


def _at_rho(trial: Trial, rho: float) -> Trial:
    U, x, V = trial.point
    return replace(trial, point=(U, x * np.sqrt(rho / (x @ x)), V))


def _random_points(context: Context) -> Finding:
    rng = context.rng("confinement-points")
    excesses = []
    for trial, setting in _random_settings(rng, context.count(300, 5000)):
        # Most points lie close to ρ₀, where there is least to spare.
        factor = 100 ** (rng.random() ** 4)
        inside, outside = (
            _at_rho(trial, setting.rho0 / factor),
            _at_rho(trial, setting.rho0 * factor),
        )
        step = setting.kappa * rng.uniform(0.01, 1)
        excesses.append(_compiled_excess(setting, inside, step, False))
        excesses.append(_compiled_excess(setting, outside, setting.kappa, True))
    return Finding("excess of ρ over 4κλρ", worst(excesses), "<=", _ROUNDING)


def _runs(context: Context) -> Finding:
    rng, n_steps = context.rng("confinement-runs"), context.count(200, 2000)
    ratios = []
    for trial, setting in _random_settings(rng, context.count(20, 100)):
        for start in (0.01 * setting.rho0, setting.rho0, 4 * setting.rho1):
            rho = adaptive_sgd(
                *(trial.A, trial.W, trial.k, trial.lambda_),
                n_steps=n_steps,
                kappa=setting.kappa,
                alpha=rng.choice([1.0, _STEADY_ALPHA]),
                init=_at_rho(trial, start).point,
                record_every=1,
                random_state=rng,
            ).history["rho"]
            ratios.append(rho[1:].max() / max(setting.rho1, rho[0]))
    return Finding("largest ρ_t / ρ₁, t ≥ 1", worst(ratios), "<=", 1)


def _unchecked_run(trial: Trial, kappa: float, rng: np.random.Generator) -> Array:
    """ρ along 60 compiled steps, with a κ that `adaptive_sgd` may refuse."""
    entries = read_entries(trial.A, trial.W, dtype=np.float64, names=("A", "W"))
    rate = adaptive_rate(kappa, _STEADY_ALPHA, 0.5)
    sgd = EntrywiseSGD(entries, trial.lambda_, trial.point, rate, rng)
    rho = [np.sum(trial.point[1] ** 2)]
    for _ in range(60):
        sgd.run(1)
        rho.append(np.sum(sgd.point()[1] ** 2))
    return np.array(rho)


def _escape(context: Context) -> Finding:
    rng = context.rng("confinement-escape")
    one = np.ones((1, 1))
    # On one cell a step multiplies x by 1 − 2κ(1 + λ), so the limit is nearly the true one.
    cell = Trial(rng.uniform(1, 3) * one, one, 0.01, (one, np.ones(1), one), (0, 0))
    cases = {
        "1×1, λ = 0.01": (cell, 1.1),
        "5×4, k = 2, λ = 2": (replace(next(trials(rng, 1)), lambda_=2.0), 3.0),
    }
    curves, escapes = {}, []
    for name, (trial, share) in cases.items():
        safe = _setting(float(np.max(trial.A**2)), trial.k, trial.lambda_, 0.9, "sharp")
        trial, large = _at_rho(trial, safe.rho0 / 2), safe.kappa / 0.9 * share
        held, free = (
            _unchecked_run(trial, kappa, rng) / safe.rho1 for kappa in (safe.kappa, large)
        )
        curves[name] = held, free, share
        valid = held.max() <= 1 and _refuses(partial(trial.step, large))
        escapes.append(free.max() if valid else np.nan)
    return Finding(
        "least peak of ρ_t / ρ₁",
        float(np.min(escapes)),
        ">=",
        100,
        "ρ₁ is that of κ at 0.9 of 1/(1 + 2λ). The figure is NaN if that run escapes as well, or "
        "if adaptive_sgd accepts the large κ.",
        {"escape": partial(_draw_escape, curves)},
    )


def _draw_escape(curves: dict[str, tuple[Array, Array, float]], figure: Any) -> None:
    axes = figure.subplots()
    for index, (name, (held, free, share)) in enumerate(curves.items()):
        axes.semilogy(free, f"C{index}-", label=f"{name}, κ at {share:g} of the limit")
        axes.semilogy(held, f"C{index}--", label=f"{name}, κ at 0.9 of the limit")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xlabel="step", ylabel="ρ / ρ₁", title="Steps within and beyond the limit 1/(1 + 2λ)")
    axes.legend()


CLAIMS: list[Claim] = [
    Claim(
        "confinement-constants",
        "(3.21), (3.24), (3.25)",
        "skwlra.confinement returns the printed ρ₀ and ρ₁, and refuses a larger κ.",
        "simulation",
        "observed",
        _constants,
    ),
    Claim(
        "confinement-search",
        "(2.2), (2.3)",
        "Under either bound, the compiled step obeys both at the worst point that a search finds.",
        "simulation",
        "observed",
        _worst_case,
    ),
    Claim(
        "confinement-points",
        "(2.2), (2.3)",
        "Under either bound, the compiled step obeys both at random points.",
        "simulation",
        "observed",
        _random_points,
    ),
    Claim(
        "confinement-runs",
        "Lemma 2.9",
        "Every iterate of adaptive_sgd has ρ ≤ ρ₁, under either bound.",
        "simulation",
        "observed",
        _runs,
    ),
    Claim(
        "confinement-escape",
        "Lemma 2.9",
        "Control: with too large a κ the iterates escape, and adaptive_sgd refuses that κ.",
        "simulation",
        "observed",
        _escape,
    ),
]
