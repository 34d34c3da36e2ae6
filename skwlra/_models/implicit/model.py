"""Fitted item factors, and their answer to any rows of counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block, Source
from skwlra._models.implicit.confidence import Confidence, positive
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class ClickModel:
    """V is `components`ᵀ·√`singular_values`."""

    components: Array
    singular_values: Array
    lam: float
    confidence: Confidence

    def regression(self, dtype: Any) -> Regression:
        sizes = self.singular_values.astype(np.float64)
        ridge = 1 + self.lam / np.where(sizes > 0, sizes, 1.0)
        scaling = make_scaling(0.0, 1.0, np.ones(self.components.shape[1]))
        return Regression.of(scaling, self.components.T * (sizes > 0), ridge, np.dtype(dtype))

    def transform(self, source: Source, weight_unit: Any) -> Any:
        return source.stack(
            len(self.components), self._solve, self.regression(source.dtype), weight_unit
        )

    def _solve(self, block: Block, regression: Regression, weight_unit: Any) -> Array:
        counts = positive(block.own_entries)
        return regression.solve(
            Block.of(self.confidence.entries(counts, weight_unit, counts.dtype))
        )
