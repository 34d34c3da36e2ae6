"""Theorem 2.7 and Proposition 3.21: the norm of the full gradient decays.

No finite run shows a limit. The criterion is that the norm falls 30-fold in every run, for every
ε, while it falls less than that in every run of a control that the theorem does not cover.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper.sampling import AliasTable, weighted_cells
from verification import _decay
from verification._claim import Claim, Context, Finding
from verification._decay import Curve, Variant

_LEAST_FALL = 30.0
_EPSILONS = {"1/64": 1 / 64, "1/4": 1 / 4, "1/2": 1 / 2}
_COLOURS = ("#0072B2", "#009E73", "#D55E00")
_VARIANTS = (_decay.PAPER_KAPPA, _decay.SHARP_KAPPA, _decay.ROW_SOLVER, _decay.SPHERE)


class _Runs(NamedTuple):
    by_epsilon: dict[str, list[Curve]]
    controls: list[Curve]


def _simulate(variant: Variant, context: Context) -> _Runs:
    """Each run has a problem, a start and samples of its own."""
    rng = context.rng(variant.title)

    def repeat(epsilon: float, *, control: bool) -> list[Curve]:
        streams = rng.spawn(context.count(3, 20))
        return [variant.run(stream, epsilon, variant.length, control) for stream in streams]

    by_epsilon = {label: repeat(epsilon, control=False) for label, epsilon in _EPSILONS.items()}
    return _Runs(by_epsilon, repeat(1 / 4, control=True))


def _check(variant: Variant, context: Context) -> Finding:
    runs = _simulate(variant, context)
    falls = np.array([curve.fall for curves in runs.by_epsilon.values() for curve in curves])
    controls = np.array([curve.fall for curve in runs.controls])
    detail = (
        f"{len(falls)} runs of {variant.length:,} {variant.unit} fell {falls.min():,.0f}- to "
        f"{falls.max():,.0f}-fold, and {len(controls)} {variant.control} {controls.min():.1f}- "
        f"to {controls.max():.1f}-fold."
    )
    least = float(falls.min())
    if not controls.max() < _LEAST_FALL:
        least, detail = math.nan, f"{detail} The control has to fail, so this shows nothing."

    # One figure shows all variants, so the first repeats the runs of the others to draw it.
    def draw(figure: Any) -> None:
        others = [_simulate(other, context) for other in _VARIANTS[1:]]
        _draw(figure, [runs, *others])

    figures = {"decay": draw} if variant is _VARIANTS[0] else {}
    return Finding("least fall of the gradient norm", least, ">=", _LEAST_FALL, detail, figures)


def _draw(figure: Any, all_runs: Sequence[_Runs]) -> None:
    figure.set_size_inches(8, 5.6)
    figure.set_layout_engine("constrained")
    for axes, variant, runs in zip(figure.subplots(2, 2).flat, _VARIANTS, all_runs, strict=True):
        groups = {f"ε = {label}": curves for label, curves in runs.by_epsilon.items()}
        groups["control"] = runs.controls
        for (label, curves), colour in zip(groups.items(), (*_COLOURS, "0.55"), strict=True):
            for curve in map(Curve.settled, curves):
                (line,) = axes.loglog(curve.steps + 1, curve.norms / curve.norms[0], colour, lw=0.9)
            line.set_label(label)
        axes.axhline(1 / _LEAST_FALL, color="k", ls="--", lw=0.9, label=f"{_LEAST_FALL:.0f}-fold")
        axes.set_title(f"{variant.title}\ngrey: runs {variant.control}", fontsize=10)
        axes.set(xlabel=variant.unit, ylabel="‖gradient‖ / first value")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)


def _sampling(context: Context) -> Finding:
    """Slightly wrong probabilities would still let the gradient fall 30-fold."""
    rng, count = context.rng("sampling"), context.count(10**6, 10**7)
    W = rng.uniform(0.05, 1.0, (6, 5)) ** 2
    cells = weighted_cells(read_entries(np.ones_like(W), W, dtype=np.float64))
    draws = AliasTable(cells.probabilities).draw(count, rng)
    positions = np.ravel_multi_index((cells.rows[draws], cells.columns[draws]), W.shape)
    expected = count * W.ravel() / W.sum()
    deviations = np.abs(np.bincount(positions, minlength=W.size) - expected) / np.sqrt(expected)
    return Finding("standard errors in a cell's count", float(deviations.max()), "<=", 7.0)


def _claim(name: str, reference: str, statement: str, variant: Variant) -> Claim:
    return Claim(name, reference, statement, "simulation", "observed", partial(_check, variant))


CLAIMS: list[Claim] = [
    Claim(
        "cell-probabilities",
        "Definition 3.4",
        "Algorithm 3.20 draws each cell with probability w_ij.",
        "simulation",
        "observed",
        _sampling,
    ),
    _claim(
        "decay-paper-kappa",
        "Proposition 3.21",
        "‖∇G‖ decays under Algorithm 3.20 with κ from (3.21).",
        _decay.PAPER_KAPPA,
    ),
    _claim(
        "decay-sharp-kappa",
        "Proposition 3.21",
        "‖∇G‖ decays with a κ that only the sharper bound covers.",
        _decay.SHARP_KAPPA,
    ),
    _claim(
        "decay-default-solver",
        "Theorem 2.7",
        "‖∇G‖ decays under the default solver with polish=None.",
        _decay.ROW_SOLVER,
    ),
    _claim(
        "decay-sphere",
        "Theorem 2.7",
        "‖∇F‖ decays under riemannian_sgd on a sphere.",
        _decay.SPHERE,
    ),
]
