"""What `RiemannianWLRA` and `RiemannianWLRACV` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skwlra._base.estimator import LowRankModel, PrincipalAxesMixin, stored_pattern
from skwlra._data.entries import Entries
from skwlra._data.input import is_lazy
from skwlra._data.source import Source
from skwlra._models.riemannian.factors import SolvedFactors
from skwlra._models.riemannian.familiar_rows import FamiliarRows
from skwlra._models.riemannian.fit import Fit
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.short_rows import ShortRowModel, column_noises
from skwlra._models.riemannian.stream import Stream
from skwlra._optim.losses import LOSSES
from skwlra._prediction.leave_one_out import Errors
from skwlra._prediction.ridge_rows import RowModel
from skwlra._prediction.trusted_range import Reach
from skwlra._utils.checks import check_flag
from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

_STORED_OF_MODEL = ("unit", "ridge", "row_ridge", "weight_factors")


class RiemannianModel(PrincipalAxesMixin, LowRankModel):
    whiten: bool

    @property
    def _row_model(self) -> RowModel:
        stored = {name: self._state[name] for name in _STORED_OF_MODEL}
        name, scale = self._state.get("loss", ("squared", 1.0))
        loss = LOSSES[name](scale)
        model = RowModel(self.components_, self.mean_, self.scale_, loss=loss, **stored)
        if (known := self._state.get("short_rows")) is None:
            return model
        stream = self._state["stream"]
        return ShortRowModel(
            **vars(model),
            familiar=FamiliarRows(**known["familiar"]),
            noises=known["noises"],
            density=stream["n_observed"] / (stream["n_rows"] * len(self.mean_)),
            variances=self.explained_variance_ / model.unit**2,
        )

    @property
    def _is_robust(self) -> bool:
        return "loss" in self._state

    def _errors_of(self) -> Callable[[Any], Callable[[Entries], Errors]]:
        noise = max(self._entry_noise, np.finfo(self.components_.dtype).eps ** 1.5)
        return partial(self._row_model.errors_of, noise)

    @property
    def _entry_noise(self) -> float:
        """The variance of √w·r, in the solvers' units."""
        if self._is_robust:
            return self._state["loss"][1] ** 2
        stream = self._state["stream"]
        n_rows, n_observed, losses = (stream[key] for key in ("n_rows", "n_observed", "losses"))
        # Each row's scores use up some of its entries. Where that leaves few, the data's own
        # variance is the bound.
        left = max(n_observed - n_rows * self._n_features_out, 1)
        return min(max(losses[0] - losses[1:].sum(), 0.0) / left, losses[0] / n_observed)

    @property
    def _has_row_offsets(self) -> bool:
        return self._state["row_ridge"] is not None

    @property
    def _usual_weight(self) -> float:
        return 1 / float(np.median(self._state["weight_factors"]))

    def _reach_in(self, source: Source) -> Reach:
        """From the training data."""
        unit, centers = self._state["unit"], self.mean_.astype(np.float64)
        variances = self.explained_variance_ / unit**2 @ self.components_**2
        return Reach.of_components(
            source, centers, self.scale_.astype(np.float64) * unit, variances
        )

    def _adopt_solved(
        self,
        X: Any,
        factors: SolvedFactors,
        mean_weights: Any,
        stream: Stream,
        short_rows: dict[str, Any] | None,
        pattern: Any = None,
        **attributes: Any,
    ) -> None:
        state = {name: getattr(factors.model, name) for name in _STORED_OF_MODEL}
        state |= {"mean_weights": mean_weights, "pattern": pattern, **stream.state}
        state["short_rows"] = short_rows
        if not factors.model.loss.is_squared:
            state["loss"] = stream.settings["loss"], factors.model.loss.scale
        self._adopt(X, factors, state, objective_=factors.objective, **attributes)

    def _whitened(self, scores: Any, *, undo: bool = False) -> Any:
        if not check_flag("whiten", self.whiten):
            return scores
        values = self.singular_values_.astype(np.float64)
        # Whitening what rounding leaves of a component would turn it into a feature.
        real = values > values.max() * np.finfo(self.components_.dtype).eps * len(self.mean_)
        spreads = np.ones(self._n_features_out)
        spreads[: len(values)] = np.where(real, values, values.max()) / np.sqrt(self._freedom)
        spreads = np.where(spreads > 0, spreads, 1.0)
        dtype = scores.dtype if scores.dtype == np.float32 else np.float64
        return (scores * spreads if undo else scores / spreads).astype(dtype, copy=False)

    @property
    def _freedom(self) -> int:
        return max(self.n_samples_seen_ - 1, 1)

    @property
    def noise_variance_(self) -> float:
        """The mean variance along the directions that the components leave out, as in PCA."""
        check_is_fitted(self)
        n_rows, used, n_columns = self.n_samples_seen_, self._n_features_out, len(self.mean_)
        left_out = min(n_rows, n_columns) - used
        if left_out <= 0:
            return 0.0
        per_cell = self._entry_noise * n_rows / self._freedom
        return float(per_cell * (n_columns - used) / left_out * self._state["unit"] ** 2)

    def get_covariance(self) -> Array:
        """The covariance of a row's columns under the model, as in probabilistic PCA.

        It is the components' variance, with `noise_variance_` in all other directions. Row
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
        covariance = components.T * np.maximum(self.explained_variance_ - noise, 0.0) @ components
        covariance[np.diag_indices_from(covariance)] += noise
        return covariance * self.scale_ * self.scale_[:, None]

    @contextmanager
    def _checked_data(self, X: Any, y: Any, weights: Any, settings: Settings) -> Iterator[Source]:
        if settings.solver == "entrywise" and (is_lazy(X) or isinstance(X, Source)):
            raise ValueError(
                'solver="entrywise" visits single cells at random, and does not take a Dask '
                'array. Use solver="adaptive".'
            )
        more = settings.first_batch
        with self._data_for_rank(X, y, weights, settings.rank, more_to_come=more) as source:
            yield source

    def _adopt_fit(
        self,
        X: Any,
        result: Fit,
        settings: Settings,
        before: Stream | None = None,
        **attributes: Any,
    ) -> None:
        objective, progress = result.problem.objective, result.run.progress
        # A stream that began without weights may go on without them.
        weighted = (
            self._state["mean_weights"] is not None if before else objective.source.is_weighted
        )
        self._adopt_solved(
            X,
            replace(result.factors, scores=None) if settings.first_batch else result.factors,
            result.problem.measured.mean_weights if weighted else None,
            Stream.after(result, settings, before),
            _for_short_rows(result, settings),
            None if settings.first_batch else stored_pattern(objective.source),
            n_samples_seen_=objective.source.shape[0],
            lam_=float(result.lam),
            lambda_=float(result.lam / objective.source.size),
            kappa_=result.run.kappa,
            alpha_=result.run.alpha,
            gradient_norm_=objective.reported_gradient_norm(result.end.gradient),
            n_iter_=progress.n_iter,
            converged_=progress.converged,
            history_=progress.history(),
            **attributes,
        )
        if not (progress.converged or settings.first_batch):
            warn_caller(f"{type(self).__name__} {_advice(settings, result)}", ConvergenceWarning)


def _for_short_rows(result: Fit, settings: Settings) -> dict[str, Any] | None:
    """None unless lam was chosen for these rows, and may be too small for shorter ones."""
    objective = result.problem.objective
    if settings.lam is not None or not objective.penalty_type.only_shrinks:
        return None
    source, measured, model = objective.source, result.problem.measured, result.factors.model
    sizes = measured.sizes / measured.scale / measured.unit
    variances = measured.masses[0] / np.maximum(measured.counts, 1) * sizes**2
    explained = None
    if result.problem.is_pca and result.lam == 0:
        squares = (result.factors.singular_values.astype(np.float64) / measured.unit) ** 2
        explained = squares @ model.components**2 / source.shape[0]
    return {
        "familiar": vars(FamiliarRows.of(source, measured.weight_factors)),
        "noises": column_noises(model, source, variances, explained),
    }


def _n_noise_components(result: Fit) -> int:
    """How many form a flat tail of the spectrum, within a factor of two, as those of noise do."""
    shares = result.factors.explained_variance_ratio
    return int(np.sum(shares <= 2 * shares[-1]))


def _advice(settings: Settings, result: Fit) -> str:
    if settings.solver == "entrywise":
        remedy = 'Use solver="adaptive", raise kappa towards 0.5, or raise max_iter or tol.'
    elif settings.polish is None:
        remedy = 'Use polish="auto", or raise max_iter or tol.'
    elif (count := _n_noise_components(result)) > 2:
        remedy = (
            f"Raise max_iter or tol, or better, lower n_components: the last {count} of them "
            "explain about equally much, as in noise, and so have no direction to settle on."
        )
    else:
        remedy = (
            "Raise max_iter or tol. A larger lam or fewer components make the problem easier, "
            "as does scale where columns have different units."
        )
    return (
        f"did not converge in max_iter={settings.max_iter} passes: the objective "
        f"could still fall by {result.run.progress.remaining:.1e} of itself, against "
        f"tol={settings.tol:g}. {remedy}"
    )
