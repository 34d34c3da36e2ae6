"""The data of a fit under a link. The predictors need no scale, and the weights have a unit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._data.standardization import standardize
from skwlra._models.bayes.data import Data, without_empty_lines
from skwlra._models.bayes.likelihood.answers import Answers
from skwlra._models.bayes.likelihood.counts import Counts
from skwlra._models.bayes.likelihood.linked import Linked
from skwlra._optim.losses import Likelihood
from skwlra._utils.typing import Array

LINKED: dict[str, type[Linked]] = {each.loss.name: each for each in (Counts, Answers)}


@dataclass(frozen=True)
class _LinkedData(Data):
    @property
    def has_sites(self) -> bool:
        return True


def check_settings(loss: str, noise: str = "auto", *, low: bool = False, limits: bool) -> None:
    """Refuse what only a model of continuous values can do."""
    if loss not in LINKED:
        return
    if low or limits:
        setting = 'missingness="low" is' if low else "below and above are"
        raise ValueError(
            f'{setting} for continuous values, and cannot be used with loss="{loss}". Mark such '
            'cells as NaN, or use loss="squared" or "student".'
        )
    if loss == "logistic" and noise != "auto":
        raise ValueError(
            f'noise="{noise}" cannot be used with loss="logistic", where the probabilities fix '
            'the noise. Leave it at "auto".'
        )


@skips_zeros()
def _largest(block: Block) -> float:
    return float(block.own_entries.values.max(initial=0.0))


def _rough_predictors(entries: Entries, loss: Likelihood, centers: Array, usual: Array) -> Entries:
    """A Newton step from the centres, on a scale on which a large count moves to its logarithm."""
    _, means, variances = (moment[entries.indices] for moment in loss.moments(centers))
    steps = (entries.values - means) / np.maximum(variances, np.finfo(float).eps)
    values = centers[entries.indices] + np.copysign(np.log1p(np.abs(steps)), steps)
    weights = None if entries.weights is None else entries.weights / usual[entries.indices]
    return replace(entries, values=values.astype(entries.dtype), weights=weights)


def prepare_linked(
    source: Source, name: str, center: str | None, noise: str, features: tuple[Any, Any]
) -> Data:
    loss, seen = LINKED[name].loss, source.column_counts > 0
    loss.check_all(source)
    rows = source.transformed(without_empty_lines, seen)
    plain = standardize(rows, "columns", None)
    counts, weights, ones = plain.counts, plain.mean_weights, np.ones(rows.shape[1])
    # Each mean counts one more entry: half a success for the whole, and the whole for a column.
    overall = ((counts * weights) @ plain.center + 1 / 2) / (counts @ weights + 1)
    means = (counts * plain.center + overall) / (counts + 1)
    centers = loss.link(np.minimum(means, np.nextafter(loss.bounds[1], 0)))
    rough = rows.transformed(_rough_predictors, loss, centers, weights)
    variance = standardize(rough, "columns", None).sizes ** 2 @ counts / counts.sum()
    centers = centers * (center is not None)
    likelihood = LINKED[name].first(means, weights, variance, common=noise == "common")
    if isinstance(likelihood, Counts):
        likelihood = replace(likelihood, largest=max(rows.map(_largest)))
    standardization = replace(
        plain,
        center=centers,
        unit=1.0,
        sizes=ones,
        scaling=make_scaling(centers, 1.0, ones * rows.weight_unit),
        weight_factors=ones,
        masses=np.stack([counts, counts]),
    )
    return _LinkedData(
        rows=rows,
        level_rows=rough,
        seen=seen,
        standardization=standardization,
        mean_weights=weights,
        weight_caps=np.inf * ones,
        center=center,
        noise="fixed",
        shifts=centers - np.median(centers),
        own_variances=0 * ones,
        size_variances=0 * ones,
        trend=0 * ones,
        log_constant=0.0,
        likelihood=likelihood,
        features=features,
        row_seen=None if features[0] is None else np.diff(source.entries.indptr) > 0,
    )
