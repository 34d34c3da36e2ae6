"""From the user's input to the source that suits it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from skwlra._data.entries import Entries
from skwlra._data.input import is_lazy, read_entries
from skwlra._data.memory_source import MemorySource
from skwlra._data.source import Source
from skwlra._data.zero_filled import open_with_zeros
from skwlra._utils.checks import check_choice
from skwlra._utils.route import is_small, route
from skwlra._utils.threads import Threads, use_threads


def source_of(entries: Entries, threads: Threads | None = None) -> Source:
    return MemorySource.of(entries, threads or Threads())


@contextmanager
def open_source(
    X: Any,
    weights: Any,
    n_jobs: int | None,
    *,
    usual_weight: float | None,
    estimator: Any,
    dtype: Any = None,
    marker: float | None = None,
    limits: dict[str, Any] | None = None,
    absent: str | None = None,
) -> Iterator[Source]:
    """Training data, or else rows for a model whose weights were about `usual_weight`.

    X may be a source that another estimator has opened. `limits` holds the masks "below" and
    "above", each of which may be None. `absent` is the estimators' parameter.
    """
    zeros = check_choice("absent", absent, ("missing", "zero", None)) == "zero"
    if isinstance(X, Source):
        yield X
        return
    limits = {name: mask for name, mask in (limits or {}).items() if mask is not None}
    options = {"estimator": estimator, "dtype": dtype, "marker": marker, "limits": limits}
    may_be_empty = usual_weight is not None
    with use_threads(n_jobs) as threads:
        if is_lazy(X) or is_lazy(weights):
            from skwlra._data.dask import open_dask

            reading = {"dtype": dtype, "marker": marker, "limits": limits, "absent": absent}
            source: Source = open_dask(X, weights, threads, n_jobs, usual_weight, **reading)
        elif zeros:
            source = open_with_zeros(X, weights, threads, may_be_empty=may_be_empty, **options)
        else:
            entries = read_entries(X, weights, allow_nothing_observed=may_be_empty, **options)
            source = source_of(entries, threads)
        with route(twins=source.is_local and is_small(source.shape)):
            yield source
