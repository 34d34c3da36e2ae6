"""What cannot be done is refused before it is begun, with the limit."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import coo_array, random_array

from skwlra import RiemannianWLRACV
from skwlra._utils import memory
from skwlra.datasets import make_weighted_low_rank
from skwlra.model_selection import EntrySplitter
from tests.data.dask.arrays import lazy
from tests.helpers import bayesian, planted, wlra

X = planted()[0]


def nearly_empty(*shape):
    return coo_array(([1.0, 2.0, 3.0], ([0, 1, 2], [0, 1, 2])), shape)


TOO_MANY = {
    "cv": lambda: RiemannianWLRACV(cv=10**9).fit(X),
    "n_splits": lambda: EntrySplitter(10**9),
    "n_init": lambda: wlra(n_init=10**9).fit(X),
    "n_components": lambda: RiemannianWLRACV(range(1, 10**30)).fit(X),
    "lam": lambda: RiemannianWLRACV(2, lam=itertools.count()).fit(X),
}


@pytest.mark.parametrize("name", TOO_MANY)
def test_too_many_fits_are_refused(name):
    with pytest.raises(ValueError, match=f"{name} must (be|list) at most 10000"):
        TOO_MANY[name]()


def test_the_limit_itself_is_accepted():
    assert EntrySplitter(10_000).n_splits == 10_000


MANY = np.zeros(10**5, np.int64)
TOO_LARGE = {
    "rows": lambda: wlra().fit(nearly_empty(10**12, 12)),
    "columns": lambda: bayesian().fit(nearly_empty(12, 2 * 10**9)),
    "factors": lambda: wlra(100).fit(nearly_empty(10**7, 10**6)),
    "factors of a stream": lambda: wlra(10**4).partial_fit(nearly_empty(10**5, 10**5)),
    "factors of a search": lambda: RiemannianWLRACV([2, 10**4]).fit(nearly_empty(10**5, 10**5)),
    "new rows": lambda: wlra().fit(X).transform(nearly_empty(10**12, 12)),
    "cells": lambda: wlra().fit(X).predict_entries(*np.ix_(MANY, MANY)),
    "rows to split": lambda: EntrySplitter().split(nearly_empty(10**12, 12)),
    "splits": lambda: EntrySplitter(10**4, test_size=0.9).split(np.ones((1000, 100))),
    "dense matrix": lambda: make_weighted_low_rank(10**6, 10**6, missing=1 - 1e-9),
    "sparse matrix": lambda: make_weighted_low_rank(10**6, 10**6, sparse=True),
    "its factors": lambda: make_weighted_low_rank(10**10, 10, missing=1 - 1e-9, sparse=True),
}


@pytest.mark.parametrize("what", TOO_LARGE)
@pytest.mark.usefixtures("on_kernels")
def test_what_cannot_fit_is_refused_before_it_takes_memory(what, monkeypatch):
    monkeypatch.setattr(memory, "machine_bytes", lambda: 10**9)
    wlra().fit(X)  # so that compiling is not measured
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="GB of memory, and the limit on this machine is 1 GB"):
            TOO_LARGE[what]()
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_dense_results_are_checked_but_lazy_ones_are_not(monkeypatch):
    rows = np.tile(X, (100, 1))
    model = wlra().fit(X)
    scores = model.transform(rows)
    monkeypatch.setattr(memory, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(memory, "machine_bytes", lambda: 50_000)
    with pytest.raises(ValueError, match=r"dense result of shape \(4000, 12\)"):
        model.inverse_transform(scores)
    with pytest.raises(ValueError, match="GB of memory"):
        wlra().fit(rows)
    assert wlra(batch_size=len(rows), tol=1e-2).fit(lazy(rows, (500, -1))).converged_


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(20, 20_000), (20_000, 20), (3000, 3000)], ids=str)
def test_no_fit_is_refused_that_could_have_run(shape, monkeypatch):
    data, claims = random_array(shape, density=1e-3, random_state=0, dtype=np.float32), []
    model = wlra(16, center=None, polish=None, max_iter=1).fit(data)
    monkeypatch.setattr(memory, "check_memory", lambda needed, *_: claims.append(needed))
    tracemalloc.start()
    try:
        model.fit(data)
        assert 0.1 < max(claims) / tracemalloc.get_traced_memory()[1] < 1
    finally:
        tracemalloc.stop()


def test_the_lowest_limit_of_machine_container_and_process_counts(tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    file = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "_LIMIT_FILES", (file, tmp_path / "absent"))
    file.write_text("max\n")
    assert memory.machine_bytes() > 10**8
    file.write_text("5000\n")
    assert memory.machine_bytes() == 5000
    monkeypatch.setattr(resource, "getrlimit", lambda _: (4000, resource.RLIM_INFINITY))
    assert memory.machine_bytes() == 4000


def test_cells_must_have_numbers():
    with pytest.raises(ValueError, match=r"the limit is 4\.61e\+18 cells"):
        make_weighted_low_rank(10**30, 10**30, sparse=True)
