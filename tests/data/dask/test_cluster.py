"""Two worker processes on the loopback interface."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skwlra._optim.solvers.progress import Progress
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, planted, wlra

# Starting the workers is slow. The manual's example runs a cluster in one process.
pytestmark = pytest.mark.thorough

X, W = planted((600, 12))


@pytest.mark.sampled
@pytest.mark.parametrize("kind", ["dense", "csr"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_objective_is_that_of_the_fit_in_memory(client, kind, weighted):
    array, weights = lazy(X, (150, 7), kind), lazy(W, (250, -1), kind) if weighted else None
    model = wlra(batch_size=300).fit(array, weights=weights)
    expected = wlra(batch_size=300).fit(X, weights=W if weighted else None)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-9)
    assert_close(model.transform(array, weights=weights).compute(), expected.embedding_, 1e-7)
    score = expected.score(X, weights=W if weighted else None)
    assert model.score(array, weights=weights) == pytest.approx(score, rel=1e-7)


def test_each_block_is_read_once_in_a_fit(client, tmp_path):
    def read(block, block_id, folder):
        with Path(folder, str(block_id[0])).open("a") as log:
            log.write("x")
        return block

    array = lazy(X, (150, -1)).map_blocks(read, folder=str(tmp_path), meta=np.empty((0, 0)))
    assert wlra(batch_size=300, tol=1e-10).fit(array).n_iter_ > 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["x"] * 4


def test_a_bad_block_names_its_row_in_the_whole_matrix(client):
    bad = X.copy()
    bad[512, 3] = -np.inf
    with pytest.raises(ValueError, match="X has -inf at row 512, column 3"):
        wlra().fit(lazy(bad, (100, -1)))


def test_a_killed_worker_changes_nothing(client, monkeypatch):
    array = lazy(X, (75, -1))
    expected = wlra(batch_size=300).fit(array)
    record, killed = Progress.record, []

    def record_and_kill(progress, *arguments):
        record(progress, *arguments)
        if progress.n_iter == 2 and not killed:
            held = client.has_what()
            victim = max(held, key=lambda worker: sum("read" in str(key) for key in held[worker]))
            killed.append(client.run(os.getpid)[victim])
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    monkeypatch.setattr(Progress, "record", record_and_kill)
    model = wlra(batch_size=300).fit(array)
    assert killed[0] not in client.run(os.getpid).values()
    assert_array_equal(model.history_["objective"], expected.history_["objective"])
    assert_array_equal(model.components_, expected.components_)
