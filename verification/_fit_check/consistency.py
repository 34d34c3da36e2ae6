"""The checks that a model's attributes agree with each other and with the data."""

import numpy as np

from verification._fit_check.limits import AGREEMENT, Limits
from verification._fit_check.penalties import Nuclear
from verification._fit_check.reading import Fit
from verification._fit_check.reduced import Solved
from verification._fit_check.report import Check

OTHER_DATA = "Either X or the weights are not those of the fit, or the model was changed after it."


def _spectrum_error(fit: Fit) -> float:
    """How far `singular_values_` is from those of P and from the lengths of the scores."""
    claimed, scores = fit.array("singular_values_") / fit.unit, fit.array("embedding_") / fit.unit
    places = np.argsort(np.argsort(-claimed, kind="stable"))  # the order is by what they explain
    values = np.linalg.svd(scores, compute_uv=False)[places]
    found = np.stack([values, np.linalg.norm(scores, axis=0)])
    # Components of pure rounding are in no order.
    largest = max(found.max(), claimed.max(), np.sqrt(fit.epsilon))
    return float(np.abs(found - claimed).max() / largest)


def attributes(fit: Fit, limits: Limits) -> Check:
    """The worst of the attributes, beside its own limit."""
    components, center = fit.array("components_"), fit.model.center
    skew = float(np.abs(components @ components.T - np.eye(len(components))).max())
    ratios = fit.expected_scale() / fit.array("scale_")
    scale = float(np.abs(ratios - 1)[~np.isnan(ratios)].max(initial=0.0))
    unfitted = {None: ["mean_", "row_offsets_"], "columns": ["row_offsets_"], "both": []}[center]
    stored = max(AGREEMENT, 100 * fit.epsilon)
    # Singular values come from their squares. The nuclear penalty's are those before the last step.
    spectrum = max(10 * AGREEMENT, float(np.sqrt(fit.epsilon)))
    if isinstance(fit.objective.penalty, Nuclear):
        # That step may be long in a fit that was cut short, which the later checks then report.
        spectrum = max(spectrum, float(np.sqrt(limits.step)) if fit.model.converged_ else 1.0)
    faults = [
        (skew, stored, "components_ is not orthonormal"),
        (_spectrum_error(fit), spectrum, "singular_values_ does not match embedding_"),
        (scale, stored, "scale_ is not that of this data"),
        *((float(fit.array(name).any()), stored, f"{name} is not zero") for name in unfitted),
    ]
    found, limit, fault = max(faults, key=lambda each: each[0] / each[1])
    finding = "the factors, offsets and scale_ are well formed" if found <= limit else fault
    return Check(found, limit, finding, OTHER_DATA)


def objective(fit: Fit, value: float, limits: Limits) -> Check:
    claimed, recomputed = float(fit.model.objective_), fit.per_entry(value)
    # The squares of very small data underflow in `objective_`.
    unit = max(fit.per_entry(limits.unit), float(np.finfo(np.float64).tiny))
    finding = f"recomputed as {recomputed:.6g}; objective_ is {claimed:.6g}"
    return Check(abs(claimed - recomputed) / unit, limits.objective, finding, OTHER_DATA)


def scores(fit: Fit, limits: Limits) -> Check:
    at = fit.solved_factors()
    gain = fit.objective.factored_value(at) - Solved(fit.objective, at.V, at.mu).value
    finding = "gain from solving the rows again"
    return Check(max(gain / limits.unit, 0.0), limits.scores, finding, OTHER_DATA)
