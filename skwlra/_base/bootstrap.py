"""`bootstrap`, which refits a model to resampled rows."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skwlra._data.input import refuse_lazy
from skwlra._data.source import Source
from skwlra._selection.resampling import Bootstrap, Resampling
from skwlra._utils.checks import check_fit_count, check_integer, check_verbose
from skwlra._utils.memory import check_result_fits
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import make_generator
from skwlra._utils.typing import Array

# Resampling m blocks finds 1 − 1/m of a mean's variance, so fewer would lose over a quarter of it.
_LEAST_BLOCKS = 4


class BootstrapMixin(ABC):
    """For a `LowRankModel` whose rows are a sample of some population."""

    components_: Array
    verbose: int
    random_state: Any
    _state: dict[str, Any]
    _new_rows: Any
    # The keywords of `fit` that `bootstrap` takes and `transform` does not.
    _fit_only: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def _bootstrap(
        self, source: Source, weight_unit: float, plan: Resampling, arguments: dict[str, Any]
    ) -> Bootstrap:
        """For checked rows that have an entry, and the user's other keywords."""

    def bootstrap(
        self,
        X: Any,
        *,
        weights: Any = None,
        n_resamples: int = 100,
        block: int = 1,
        **arguments: Any,
    ) -> Bootstrap:
        """Refit to rows drawn with replacement, to see how well the components are known.

        Every refit keeps the model's rank and `lam_`. Orthonormal components are rotated and
        reflected onto the model's, so their intervals show how well their span is known, and
        leave out any mixing within it. Non-negative factors are paired with the model's by the
        correlation of their contributions, and scaled like them. The bias that their bounds cause
        is estimated from 25 simulated tables, and taken off.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows, in memory.
        weights : {array-like, sparse matrix}, default=None
            The training weights, which a model that had any needs.
        n_resamples : int, default=100
            At most 10,000. An interval at the level 0.9 needs at least 19.
        block : int, default=1
            For rows in time: draw runs of this many consecutive rows. Take several times the
            number of rows over which the noise stays alike, and at most a quarter of all.
        **arguments
            For `BayesianWLRA`, the `below`, `above`, `row_features` and `column_features` of `fit`.
            For `WeightedNMF`, its `below`. Any `known_components` stay fixed without being passed.

        Returns
        -------
        result : Bootstrap
            ``components`` has the shape (n_resamples, n_components, n_features), and is matched to
            `components_`. ``interval(level=0.9)`` returns its quantiles, as two arrays shaped like
            `components_`. ``correlations`` holds each pair's cosine, ``found`` says where that is
            at least 0.6, and ``found_share`` how often for a component. For `WeightedNMF` they are
            the correlations of the contributions, plain or partial, whichever is less, and an
            interval counts only the resamples in which its factor was found, if there are any.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(rng.normal(size=(100, 1)) * [6, 0, 8], 0.5)
        >>> result = RiemannianWLRA(1, random_state=0).fit(X).bootstrap(X, n_resamples=20)
        >>> result.components.shape, result.found_share
        ((20, 1, 3), array([1.]))
        >>> low, high = result.interval(0.9)
        >>> low > 0.5
        array([[ True, False,  True]])
        """
        count = check_fit_count("n_resamples", check_integer("n_resamples", n_resamples))
        block, rng = check_integer("block", block), make_generator(self.random_state)
        check_is_fitted(self)
        check_result_fits((count, self.components_.size), self.components_.itemsize)
        refuse_lazy(X, "X", "in bootstrap")
        refuse_lazy(weights, "weights", "in bootstrap")
        if weights is None and self._state["mean_weights"] is not None:
            raise ValueError(
                f"{type(self).__name__} was fitted with weights, and refits without them would "
                "describe another model. Pass weights=W."
            )
        of_rows = {name: value for name, value in arguments.items() if name not in self._fit_only}
        with (
            self._new_rows(X, weights, np.float64, **of_rows) as (source, weight_unit),
            ProgressBar(check_verbose(self.verbose)) as bar,
        ):
            _check_rows(source, block, len(self.components_))
            plan = Resampling(count, block, rng, bar)
            return self._bootstrap(source, weight_unit, plan, arguments)


def _check_rows(source: Source, block: int, rank: int) -> None:
    n_rows = source.shape[0]
    if source.size == 0:
        raise ValueError("X has no observed entry, so there is nothing to resample.")
    if n_rows < max(rank, 2):
        raise ValueError(
            f"bootstrap needs at least {max(rank, 2)} rows here, and X has {n_rows}. Pass the "
            "training rows."
        )
    if block > (most := max(n_rows // _LEAST_BLOCKS, 1)):
        raise ValueError(
            f"block must be at most {most}, a quarter of the {n_rows} rows, got {block}. Longer "
            "blocks would make the resamples alike, and the intervals too narrow."
        )
