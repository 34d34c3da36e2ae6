"""Opening the user's training data for an estimator, with the checks that every fit makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from skwlra._base.warnings import warn_if_y_holds_weights, warn_if_zeros_have_no_weight
from skwlra._data.indicators import sign_of_zeros
from skwlra._data.input.absent import has_absent_cells
from skwlra._data.opening import open_source
from skwlra._data.source import Source
from skwlra._utils.checks import check_rank
from skwlra._utils.memory import check_factors_fit


def feature_attributes(X: Any) -> dict[str, Any]:
    """scikit-learn's `n_features_in_`, and `feature_names_in_` if X has names."""
    blank = _Blank()
    validate_data(blank, X, skip_check_array=True)
    return dict(vars(blank))


class _Blank(BaseEstimator):
    """Takes what scikit-learn would write on an estimator before its fit has succeeded."""


class _Output(TransformerMixin):
    """Returns what it is given, so that scikit-learn's public wrapper can label it."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._sklearn_output_config = getattr(model, "_sklearn_output_config", {})

    def get_feature_names_out(self) -> Any:
        return self._model.get_feature_names_out()

    def transform(self, X: Any, result: Any) -> Any:
        return result


def as_output(result: Any, X: Any, model: Any) -> Any:
    """In the form that `set_output` gives to what the model's `transform` returns for X."""
    return _Output(model).transform(X, result)


def check_absent(
    model: Any, X: Any, source: Source, *, fitted: bool = False, inside: Any = None
) -> None:
    """Refuse sparse input that may well mean zeros, unless that question has been settled.

    The user may have passed it to an estimator that holds the model `inside`.
    """
    if model._absent or (fitted and model._state["absent"]) or not has_absent_cells(X):
        return
    reason = None
    if model._reads_zeros_like and not source.is_weighted:
        reason = f"scikit-learn's {model._reads_zeros_like} would read zeros into it"
    elif not (fitted and source.is_lazy):  # those rows stay unread
        reason = sign_of_zeros(source)
    if reason is None:
        return
    call = f'{type(model).__name__}(absent="{{}}")'
    call = call if inside is None else f"{type(inside).__name__}({call})"
    raise ValueError(
        f"X is sparse, and {reason}. Say what its absent cells are: use "
        f"{call.format('zero')} if they are zeros, as in counts or text, and "
        f"{call.format('missing')} if they were not observed, as in ratings."
    )


@contextmanager
def training_data(
    model: Any, X: Any, y: Any, weights: Any, rank: int, **limits: Any
) -> Iterator[Source]:
    """The checked input of a fit of at least this `rank`. The model is not changed."""
    if issparse(X) and X.ndim == 2:  # reading it takes memory and time for each empty row
        check_factors_fit(X.shape, min(rank, *X.shape), itemsize=4, lazy=False)
    options: dict[str, Any] = {"usual_weight": None, "estimator": model, "limits": limits}
    with open_source(X, weights, model.n_jobs, absent=model._absent, **options) as source:
        feature_attributes(X)
        check_absent(model, X, source)
        warn_if_y_holds_weights(y, weights, source.shape)
        if model._absent == "zero":
            warn_if_zeros_have_no_weight(X, weights, source)
        check_rank(rank, source.shape)
        check_factors_fit(source.shape, rank, source.dtype.itemsize, lazy=source.is_lazy)
        yield source
