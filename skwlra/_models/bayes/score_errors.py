"""The posterior deviations of rows' scores."""

from typing import Any

import numpy as np

from skwlra._backend.cells import matrix_of, standardized
from skwlra._backend.gaussians import pack, spans, triangle, unpack
from skwlra._data.source import Source
from skwlra._models.bayes.error_bars import Calibration
from skwlra._models.bayes.inferred import Inferred
from skwlra._models.bayes.posterior import Posterior
from skwlra._utils.typing import Array


def _with_doubtful_columns(posterior: Posterior, inferred: Inferred, weight_unit: Any) -> Array:
    """The rows' packed covariances C, plus what mean-field inference leaves out of them.

    An error of variance c in an entry's column moves the row as noise in that entry would, which
    adds C·(Σ precision²·c·v·vᵀ)·C.
    """
    problem, rows = posterior._problem(weight_unit), inferred.rows
    entries, size = inferred.working.entries, rows.size
    design = np.ones((entries.n_columns, size))
    design[:, : posterior.rank] = posterior.column_means[:, : posterior.rank]
    first, second, _ = triangle(size)
    pairs, covariances = design[:, first] * design[:, second], rows.covariances.copy()
    for span in spans(len(covariances), size**2):
        own = entries.between(span.start, min(span.stop, len(covariances)))
        doubts = problem.cell_moments(own, rows.take(span))[2]
        sums = matrix_of(own, standardized(own, problem.scaling)[1] ** 2 * doubts) @ pairs
        plain = unpack(covariances[span], size)
        covariances[span] += pack(plain @ unpack(sums, size) @ plain)
    return covariances


def _tail_factor(posterior: Posterior) -> float:
    """Student's t has (ν + 1)/(ν + 3) of the information that its working weights claim.

    See Lange, Little and Taylor, Journal of the American Statistical Association 84, 1989.
    """
    tails = (posterior.likelihood or {}).get("tails")
    return (tails["dof"] + 3) / (tails["dof"] + 1) if tails else 1.0


def score_errors(
    posterior: Posterior, inactive: Array, part: Source, weight_unit: float | Array
) -> Array:
    """For rows in memory. A component that no unknown feeds has the error in `inactive`."""
    lengths = np.abs(posterior.to_scores).max(axis=0, initial=0.0)
    if not lengths.any():
        return np.tile(inactive, (part.shape[0], 1)).astype(part.dtype)
    shares = posterior.to_scores / np.where(lengths > 0, lengths, 1.0)  # whose squares are finite
    first, second, repeats = triangle(len(shares))
    pairs = repeats[:, None] * shares[first] * shares[second]
    inferred, ceilings = posterior.infer(part, weight_unit), posterior.row_variances @ shares**2
    derived = _with_doubtful_columns(posterior, inferred, weight_unit)
    # Hidden entries may have shown the same shortfall or a greater one, so the larger stands.
    variances = np.maximum(
        Calibration(_tail_factor(posterior)).of_signal(derived @ pairs, ceilings),
        Calibration(*posterior.calibration).of_signal(inferred.rows.covariances @ pairs, ceilings),
    )
    return np.where(lengths > 0, np.sqrt(np.abs(variances)) * lengths, inactive).astype(part.dtype)


def undetected_sizes(posterior: Posterior, components: Array, n_rows: int) -> Array:
    """How large the scores along each component could be without the fit's noticing them.

    A direction stands out once its variance is √(n_columns / n_rows) times the noise's (Baik, Ben
    Arous and Péché, Annals of Probability 33, 2005). Any row offset is last, and gets zero.
    """
    n_columns = len(posterior.scale)
    noises = np.sqrt(posterior.noise_variances(np.arange(n_columns), None)) * posterior.scale
    sizes = np.hypot.reduce(components * noises, axis=1, initial=0.0) * (n_columns / n_rows) ** 0.25
    return np.append(sizes, [0.0] * posterior.row_offsets)
