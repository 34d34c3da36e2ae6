"""The bootstrap of orthonormal components, which turns each refit's onto the model's."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skwlra._data.source import Source
from skwlra._selection.resampling import Bootstrap, Resampling
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller


class Axes(NamedTuple):
    """A fit's orthonormal components."""

    components: Array
    singular_values: Array
    converged: bool = True

    @property
    def active(self) -> Array:
        """Those beyond what rounding adds up to over the columns. The others are arbitrary."""
        rounding = np.finfo(self.components.dtype).eps * np.sqrt(self.components.shape[1])
        return self.singular_values > rounding * self.singular_values.max()


def _completed(axes: Array, count: int, rng: np.random.Generator) -> Array:
    """With random orthonormal rows added, up to `count`, since the data prefers none."""
    more = rng.normal(size=(count - len(axes), axes.shape[1]))
    basis, triangle = np.linalg.qr((more - more @ axes.T @ axes).T)
    return np.vstack([axes, (basis * np.sign(np.diagonal(triangle))).T])


def aligned(found: Axes, model: Axes, rng: np.random.Generator) -> Array:
    """The basis of the found span that is nearest the model's components (Schönemann, 1966)."""
    active, result = model.active, np.empty(model.components.shape)
    targets = model.components[active].astype(np.float64)
    axes = found.components[found.active].astype(np.float64)
    axes = _completed(axes, max(len(axes), len(targets)), rng)
    left, _, right = np.linalg.svd(targets @ axes.T, full_matrices=False)
    result[np.argsort(~active, kind="stable")] = _completed(left @ right @ axes, len(active), rng)
    return result


@dataclass(frozen=True)
class AxesRefitter:
    """`refit` gets a resample, the positions of its rows, and a generator."""

    model: Axes
    refit: Callable[[Source, Array, np.random.Generator], Axes]

    def _resampled(self, source: Source, plan: Resampling, rng: np.random.Generator) -> tuple:
        while not (sample := source.resampled(rows := plan.rows(source.shape[0], rng))).size:
            pass  # only empty rows were drawn
        found, known = self.refit(sample, rows, rng), self.model.components
        components = aligned(found, self.model, rng)
        cosines = np.sum(components * known, axis=1) * self.model.active
        self._widen_short_columns(components, source.resampled(np.unique(rows)).column_counts, rng)
        return components.astype(known.dtype), cosines, found.converged

    def _widen_short_columns(
        self, components: Array, counts: Array, rng: np.random.Generator
    ) -> None:
        """A column's first entry fixes its offset, and each further one a direction of its
        loadings. The others are fitted as zero, but may be like those of any other column.
        """
        fixed = np.clip((counts - 1) / max(self.model.active.sum(), 1), 0.0, 1.0)
        short = np.flatnonzero(fixed < 1)
        deviations = np.sqrt((1 - fixed[short]) / max(fixed.sum(), 1.0))
        components[:, short] += rng.normal(0, deviations, (len(components), len(short)))

    def bootstrap(self, source: Source, plan: Resampling) -> Bootstrap:
        plan.bar.begin("resampling", plan.count, " fits")
        rows = source.on_one_thread()
        with warnings.catch_warnings():
            # They would be about rows that the user never passed, and come once for each refit.
            warnings.simplefilter("ignore", UserWarning)
            components, cosines, converged = plan.repeat(
                lambda rng: self._resampled(rows, plan, rng), plan.count, source.threads
            )
        if not converged.all():
            warn_caller(
                f"{np.sum(~converged)} of the {plan.count} refits did not converge, so the "
                "intervals may be too narrow. Raise max_iter.",
                ConvergenceWarning,
            )
        return Bootstrap(components, cosines, counts_only_found=False)
