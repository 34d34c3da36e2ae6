"""What `RiemannianWLRA` and `RiemannianWLRACV` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skwlra._base.aligned_axes import Axes, AxesRefitter
from skwlra._base.bootstrap import BootstrapMixin
from skwlra._base.connectivity import warn_if_unconnected
from skwlra._base.estimator import LowRankModel
from skwlra._base.ranking import RankingMixin
from skwlra._base.reading import training_data
from skwlra._base.residuals import ResidualsMixin
from skwlra._base.warnings import warn_unless_converged
from skwlra._data.entries import Entries
from skwlra._data.input import is_lazy
from skwlra._data.source import Source
from skwlra._data.trusted_range import TrustedRange
from skwlra._models.riemannian.factors import SolvedFactors
from skwlra._models.riemannian.familiar_rows import FamiliarRows
from skwlra._models.riemannian.fit import Fit
from skwlra._models.riemannian.noise import entry_noise, residual_noise
from skwlra._models.riemannian.refits import QUICKEST, refit
from skwlra._models.riemannian.row_sizes import RowSizes
from skwlra._models.riemannian.safeguards import for_rates, for_short_rows
from skwlra._models.riemannian.score_errors import score_errors, signal_variances
from skwlra._models.riemannian.settings import Settings, check_settings
from skwlra._models.riemannian.short_rows import ShortRowModel
from skwlra._models.riemannian.starter import Earlier
from skwlra._models.riemannian.stream import Stream
from skwlra._optim.losses import Likelihood, loss_named
from skwlra._optim.solvers.progress import Progress
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.linked_rows import LinkedModel
from skwlra._prediction.loadings import Loadings
from skwlra._prediction.pattern import stored_pattern
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._prediction.score_errors import ScoreErrors
from skwlra._robust.pilot import Pilot
from skwlra._selection.resampling import Bootstrap, Resampling
from skwlra._utils.checks import check_flag
from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array

_STORED_OF_MODEL = ("unit", "ridge", "row_ridge", "weight_factors")


class RiemannianModel(BootstrapMixin, ResidualsMixin, RankingMixin, LowRankModel):
    """The fitted side of both estimators, with the attributes and methods that PCA has."""

    whiten: bool
    _pilot: ClassVar[Pilot]

    @property
    def _row_model(self) -> RidgeModel:
        stored = {name: self._state[name] for name in _STORED_OF_MODEL}
        name, scale = self._state["loss"] or ("squared", 1.0)
        loss = loss_named(name, scale)
        model = RidgeModel(self.components_, self.mean_, self.scale_, loss=loss, **stored)
        if isinstance(loss, Likelihood):
            return LinkedModel(**vars(model), log_ceilings=self._state.get("log_ceilings"))
        if (known := self._state["short_rows"]) is None:
            return model
        stream, weights = Stream.of(self._state), self._state["mean_weights"]
        return ShortRowModel(
            **vars(model),
            familiar=FamiliarRows(**known["familiar"]),
            noises=known["noises"],
            counts=known["counts"],
            heaviest=known["heaviest"],
            offset_variance=stream.offset_variance,
            sizes=known["sizes"] and RowSizes(**known["sizes"]),
            usual_weights=model.weight_factors * (1.0 if weights is None else weights),
            n_rows=stream.n_rows,
            density=stream.n_observed / (stream.n_rows * len(self.mean_)),
            variances=self.explained_variance_ / model.unit**2,
        )

    @property
    def _loadings(self) -> Loadings:
        return self._row_model.loadings

    def _errors_of(self, *, scoring: bool) -> Callable[[Any], Callable[[Entries], Errors]]:
        model, stream = self._row_model, Stream.of(self._state)
        noise = residual_noise(model, stream)
        if scoring:
            return partial(model.hole_errors, noise)
        caps = stream.masses[0] / model.weight_factors / (len(model.ridge) + 1)
        return partial(model.residual_errors, noise, caps)

    def _score_errors(self) -> ScoreErrors:
        return score_errors(self._row_model, Stream.of(self._state), self.singular_values_)

    def _bootstrap(
        self, source: Source, weight_unit: float, plan: Resampling, arguments: dict[str, Any]
    ) -> Bootstrap:
        fitted = {"n_components": self.n_components_, "lam": self.lam_}
        parameters = vars(self) | Stream.of(self._state).settings | fitted | QUICKEST
        settings = check_settings(parameters, self._pilot)
        axes = Axes(self.components_, self.singular_values_)
        earlier = Earlier(self.components_, self.singular_values_, self.mean_)
        return AxesRefitter(axes, partial(refit, settings, earlier)).bootstrap(source, plan)

    def _trusted_range(self, source: Source) -> TrustedRange:
        unit, centers = self._state["unit"], self.mean_.astype(np.float64)
        variances = self.explained_variance_ / unit**2 @ self.components_**2
        scales = self.scale_.astype(np.float64) * unit
        return TrustedRange.of_components(source, centers, scales, variances)

    def _set_solved(
        self,
        X: Any,
        factors: SolvedFactors,
        progress: Progress,
        stream: Stream,
        state: dict[str, Any],
        **attributes: Any,
    ) -> None:
        """The end of a fit, and of a step of `partial_fit`."""
        model = factors.model
        state = state | stream.state | {name: getattr(model, name) for name in _STORED_OF_MODEL}
        state |= {
            "loss": None if model.loss.is_squared else (stream.settings["loss"], model.loss.scale),
            "is_robust": model.loss.is_robust,
            "usual_weight": 1 / float(np.median(model.weight_factors)),
        }
        self._set_fitted(
            X,
            factors,
            progress,
            state,
            singular_values_=factors.singular_values,
            explained_variance_ratio_=factors.explained_variance_ratio,
            objective_=factors.objective,
            chi2_=factors.chi2,
            n_samples_seen_=stream.n_rows,
            **attributes,
        )

    def _whitened(self, scores: Any, *, undo: bool = False) -> Any:
        if not check_flag("whiten", self.whiten):
            return scores
        values = self.singular_values_.astype(np.float64)
        # Whitening what rounding leaves of a component would turn it into a feature.
        real = values > values.max() * np.finfo(self.components_.dtype).eps * len(self.mean_)
        spreads = np.ones(self._n_features_out)
        spreads[: len(values)] = np.where(real, values, values.max()) / np.sqrt(
            self._degrees_of_freedom
        )
        spreads = np.where(spreads > 0, spreads, 1.0)
        dtype = scores.dtype if scores.dtype == np.float32 else np.float64
        return (scores * spreads if undo else scores / spreads).astype(dtype, copy=False)

    @property
    def _degrees_of_freedom(self) -> int:
        return max(self.n_samples_seen_ - 1, 1)

    @property
    def noise_variance_(self) -> float:
        """The mean variance along the directions that the components leave out, as in PCA."""
        check_is_fitted(self)
        n_rows, used, n_columns = self.n_samples_seen_, self._n_features_out, len(self.mean_)
        left_out = min(n_rows, n_columns) - used
        if left_out <= 0:
            return 0.0
        noise = entry_noise(self._row_model, Stream.of(self._state))
        per_cell = noise * n_rows / self._degrees_of_freedom
        return float(per_cell * (n_columns - used) / left_out * self._state["unit"] ** 2)

    def get_covariance(self) -> Array:
        """The covariance of a row's columns under the model, as in probabilistic PCA.

        It is the components' variance, with `noise_variance_` in all other directions. What the
        penalty took off them is restored, as far as the data's variance has room for it. Row
        offsets are not part of it.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
            In the squared units of the data, whatever `scale` and `whiten` are.

        Examples
        --------
        >>> import numpy as np
        >>> from skwlra import RiemannianWLRA
        >>> X = np.array([[0.0, 0], [1, 2], [2, 4], [3, np.nan]])
        >>> RiemannianWLRA(1, lam=0, random_state=0).fit(X).get_covariance().round(2)
        array([[1.67, 3.33],
               [3.33, 6.67]])
        """
        noise, components = self.noise_variance_, self.components_.astype(np.float64)
        check_result_fits((len(self.mean_),) * 2, itemsize=8)
        known = self._row_model, Stream.of(self._state), self.singular_values_
        covariance = components.T * signal_variances(*known, noise) @ components
        covariance[np.diag_indices_from(covariance)] += noise
        return covariance * self.scale_ * self.scale_[:, None]

    @contextmanager
    def _checked_data(self, X: Any, y: Any, weights: Any, settings: Settings) -> Iterator[Source]:
        if settings.solver == "entrywise" and (is_lazy(X) or isinstance(X, Source)):
            raise ValueError(
                'solver="entrywise" visits single cells at random, and does not take a Dask '
                'array. Use solver="adaptive".'
            )
        with training_data(self, X, y, weights, settings.rank) as source:
            yield source

    def _set_fit(
        self,
        X: Any,
        result: Fit,
        settings: Settings,
        before: Stream | None = None,
        **attributes: Any,
    ) -> None:
        objective, progress = result.problem.objective, result.run.progress
        if not settings.first_batch:
            warn_if_unconnected(objective.source, int(np.count_nonzero(result.factors.sizes)))
        # A stream that began without weights may go on without them.
        weighted = (
            self._state["mean_weights"] is not None if before else objective.source.is_weighted
        )
        stream = Stream.after(result, settings, before)
        self._set_solved(
            X,
            replace(result.factors, scores=None) if settings.first_batch else result.factors,
            progress,
            stream,
            {
                "mean_weights": result.problem.measured.mean_weights if weighted else None,
                "short_rows": for_short_rows(result, settings, stream),
                "pattern": None if settings.first_batch else stored_pattern(objective.source),
                **for_rates(result, settings),
            },
            lam_=float(result.lam),
            lambda_=float(result.lam / objective.source.size),
            kappa_=result.run.kappa,
            alpha_=result.run.alpha,
            gradient_norm_=objective.reported_gradient_norm(result.end.gradient),
            **attributes,
        )
        if not settings.first_batch:
            warn_unless_converged(self, progress, _remedy(settings, result))


def _n_noise_components(result: Fit) -> int:
    """How many form a flat tail of the spectrum, within a factor of two, as those of noise do."""
    shares = result.factors.explained_variance_ratio
    return int(np.sum(shares <= 2 * shares[-1]))


def _remedy(settings: Settings, result: Fit) -> str:
    """What to tell a user whose fit did not converge."""
    if settings.solver == "entrywise":
        return 'Use solver="adaptive", raise kappa towards 0.5, or raise max_iter or tol.'
    if settings.polish is None:
        return 'Use polish="auto", or raise max_iter or tol.'
    if (count := _n_noise_components(result)) > 2:
        return (
            f"Raise max_iter or tol, or better, lower n_components: the last {count} of them "
            "explain about equally much, as in noise, and so have no direction to settle on."
        )
    return (
        "Raise max_iter or tol. A larger lam or fewer components make the problem easier, "
        "as does scale where columns have different units."
    )
