import errno
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from skwlra._optim.objective import Objective
from tests.helpers import (
    assert_close,
    assert_same_fit,
    each_penalty,
    each_shape,
    fitted_matrix,
    planted,
    to_sparse,
    wlra,
)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # slow, and only matters in a power cut
    return tmp_path / "fit.npz"


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one with each pass over the data."""
    calls, evaluate = [], Objective.evaluate

    def counted(*arguments, **options):
        calls.append(None)
        return evaluate(*arguments, **options)

    monkeypatch.setattr(Objective, "evaluate", counted)
    return calls


@contextmanager
def interrupted(when):
    """Press Ctrl-C just after the first saved state that `when` accepts."""
    replace = os.replace

    def save(source, target):
        replace(source, target)
        if str(target).endswith(".npz"):
            with np.load(target) as saved:
                if when(saved):
                    raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", save)
        with pytest.raises(KeyboardInterrupt):
            yield


def in_attempt(attempt, n_passes=1):
    seen = []

    def when(saved):
        seen.append(saved.get("attempt") == attempt)
        return sum(seen) == n_passes

    return when


STAGES = {
    "search": ({"lam": "auto"}, lambda: lambda saved: len(saved["trials"]) == 3),
    "descent after a search": ({"lam": "auto"}, lambda: in_attempt(0)),
    "descent": ({}, lambda: in_attempt(0, 3)),
    "later start": ({"n_init": 3}, lambda: in_attempt(1, 2)),
}


@pytest.mark.sampled
@each_shape
@each_penalty
@pytest.mark.parametrize("stage", STAGES)
def test_an_interrupted_fit_goes_on_in_fewer_passes(file, passes, shape, penalty, stage):
    X, W = planted(shape, noise=0.5)
    options, when = STAGES[stage]
    options = options | {"penalty": penalty, "tol": 1e-9}
    whole = wlra(**options).fit(X, weights=W)
    passes_from_scratch = len(passes)
    with interrupted(when()):
        wlra(**options).fit(X, weights=W, checkpoint=file)
    passes.clear()
    resumed = wlra(**options).fit(X, weights=W, checkpoint=file)
    assert len(passes) < passes_from_scratch
    assert resumed.lam_ == whole.lam_
    assert resumed.objective_ == pytest.approx(whole.objective_, rel=1e-6)
    assert_close(fitted_matrix(resumed), fitted_matrix(whole), 1e-3)
    assert list(file.parent.iterdir()) == [file]


def test_saving_does_not_change_the_fit(file):
    X, W = planted()
    model = wlra(lam="auto", n_init=2)
    saved = pickle.loads(pickle.dumps(model)).fit(X, weights=W, checkpoint=str(file))
    assert_same_fit(saved, model.fit(X, weights=W))


@pytest.mark.parametrize(
    "options",
    [{"center": "both"}, {"center": None, "lam": 0}, {"scale": "std"}, {"polish": None}],
    ids=str,
)
def test_a_finished_fit_is_only_confirmed(file, options):
    X, W = planted()
    first = wlra(max_iter=25, **options).fit(X, weights=W, checkpoint=file)  # from a plain start
    again = wlra(**options).fit(to_sparse(X), weights=W, checkpoint=file)
    assert again.n_iter_ == 1 < first.n_iter_
    assert again.objective_ == pytest.approx(first.objective_, rel=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [None, np.random.Generator(np.random.MT19937(1))], ids=type)
def test_the_search_goes_on_with_the_same_hidden_entries(file, seed):
    X = planted(noise=0.5)[0]
    whole = wlra(lam="auto", random_state=np.random.Generator(np.random.Philox(0))).fit(X)
    with interrupted(lambda saved: len(saved["trials"]) == 2):
        first_seed = np.random.Generator(np.random.Philox(0))
        wlra(lam="auto", random_state=first_seed).fit(X, checkpoint=file)
    assert_same_fit(wlra(lam="auto", random_state=seed).fit(X, checkpoint=file), whole)


def test_starts_after_an_interrupt_draw_what_they_would_have(file):
    X, model = planted()[0], wlra(n_init=4)

    def generator_at_the_end(path):
        model.fit(X, checkpoint=path)
        with np.load(path) as saved:
            return str(saved["generator"])

    expected = generator_at_the_end(file.with_name("whole.npz"))
    states = set()
    for attempt in (1, 2):
        with interrupted(in_attempt(attempt)):
            model.fit(X, checkpoint=file)
        with np.load(file) as saved:
            states.add(str(saved["generator"]))
    assert generator_at_the_end(file) == expected
    assert len(states | {expected}) == 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_best_of_the_earlier_starts_is_remembered(file):
    X, W = planted((40, 12), 4)
    best = wlra(4).fit(X, weights=W).objective_
    with interrupted(in_attempt(1)):  # one pass from a random start
        wlra(4, n_init=2, polish=None).fit(X, weights=W, checkpoint=file)
    resumed = wlra(4, n_init=2, polish=None, max_iter=1).fit(X, weights=W, checkpoint=file)
    assert resumed.objective_ == pytest.approx(best, rel=1e-3)


CHILD = """
import os, sys
import numpy as np
from skwlra import RiemannianWLRA

def replace(source, target, real=os.replace):
    if str(target) == sys.argv[2] and os.path.exists(target):
        with np.load(target) as saved:
            if "attempt" in saved:
                print("writing", flush=True)
                sys.stdin.read()
    real(source, target)

os.replace = replace
RiemannianWLRA(tol=1e-9, random_state=0).fit(np.load(sys.argv[1]), checkpoint=sys.argv[2])
"""


@pytest.mark.thorough
def test_a_fit_killed_while_it_writes_goes_on_and_clears_up(file, passes):
    X, data = planted()[0], file.with_name("X.npy")
    whole = wlra(lam="auto", tol=1e-9).fit(X)
    passes_from_scratch = len(passes)
    np.save(data, X)
    command = [sys.executable, "-c", CHILD, str(data), str(file)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline().strip() == b"writing"
        finally:
            child.kill()
    passes.clear()
    resumed = wlra(lam="auto", tol=1e-9).fit(X, checkpoint=file)
    assert len(passes) < passes_from_scratch / 2
    assert resumed.objective_ == pytest.approx(whole.objective_, rel=1e-6)
    assert set(file.parent.iterdir()) == {data, file}


@pytest.mark.parametrize(("module", "name"), [(np, "savez"), (os, "fsync"), (os, "replace")])
def test_a_failed_write_leaves_the_old_file_and_no_litter(file, monkeypatch, module, name):
    def fail(*_, **__):
        raise OSError("No space left on device")

    X = planted()[0]
    with interrupted(in_attempt(0)):
        wlra().fit(X, checkpoint=file)
    before = file.read_bytes()
    monkeypatch.setattr(module, name, fail)
    with pytest.raises(OSError, match="No space"):
        wlra().fit(X, checkpoint=file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


def refusing(monkeypatch, file, when):
    """Refuse to replace `file` as Windows does, at each attempt whose number `when` accepts."""
    replace, attempts, pauses = os.replace, itertools.count(), []

    def refuse(source, target):
        if target == file and when(next(attempts)):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(time, "sleep", pauses.append)
    return pauses


def test_a_file_that_is_briefly_in_use_is_saved_all_the_same(file, monkeypatch):
    X = planted()[0]
    pauses = refusing(monkeypatch, file, lambda attempt: attempt % 4 < 3)
    assert_same_fit(wlra().fit(X, checkpoint=file), wlra().fit(X))
    assert pauses
    assert wlra().fit(X, checkpoint=file).n_iter_ == 1
    assert list(file.parent.iterdir()) == [file]


def test_a_file_that_stays_in_use_costs_one_wait_and_one_warning(file, monkeypatch):
    X = planted()[0]
    pauses = refusing(monkeypatch, file, lambda attempt: attempt > 0)
    with pytest.warns(UserWarning, match="fit.npz could not be replaced: Access is denied") as said:
        model = wlra().fit(X, checkpoint=file)
    assert_same_fit(model, wlra().fit(X))
    assert len(said) == 1
    assert sum(pauses) < 3
    assert list(file.parent.iterdir()) == [file]
    with np.load(file) as saved:
        assert "latest_basis" in saved


def test_saving_goes_on_once_the_file_is_free(file, monkeypatch):
    X = planted()[0]
    refusing(monkeypatch, file, lambda attempt: attempt < 12)
    with pytest.warns(UserWarning, match="could not be replaced"):
        wlra(tol=1e-12).fit(X, checkpoint=file)
    assert wlra().fit(X, checkpoint=file).n_iter_ == 1


def test_two_fits_may_write_one_file(file, monkeypatch):
    X = planted()[0]
    alone, writes, both_have_written = wlra().fit(X), itertools.count(), threading.Barrier(2)
    monkeypatch.setattr(os, "fsync", lambda _: next(writes) < 2 and both_have_written.wait(60))
    with ThreadPoolExecutor(2) as pool:
        for model in pool.map(lambda _: wlra().fit(X, checkpoint=file), range(2)):
            assert_same_fit(model, alone)
    assert wlra().fit(X, checkpoint=file).n_iter_ == 1
    assert list(file.parent.iterdir()) == [file]


def test_a_fit_may_begin_while_another_is_writing(file, monkeypatch):
    X, begun = planted()[0], []

    def begin_another(_):
        if not begun:
            begun.append(True)
            wlra().fit(X, checkpoint=file)

    monkeypatch.setattr(os, "fsync", begin_another)
    assert_same_fit(wlra().fit(X, checkpoint=file), wlra().fit(X))
    assert list(file.parent.iterdir()) == [file]


def test_only_the_drafts_of_this_file_are_cleared(file):
    others = {file.with_name(name) for name in (".fit.npz.2.draft", ".fitanpz.draft")}
    for draft in (*others, file.with_name(".fit.npz.draft")):
        draft.touch()
    wlra().fit(planted()[0], checkpoint=file)
    assert set(file.parent.iterdir()) == {file, *others}


def assert_refused(file, message, model, X, weights=None):
    before = file.read_bytes()
    with pytest.raises(ValueError, match=message):
        model.fit(X, weights=weights, checkpoint=file)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        {"n_components": 3},
        {"lam": 0.06},
        {"lam": "auto"},
        {"penalty": "nuclear"},
        {"center": None},
        {"scale": "std"},
    ],
    ids=str,
)
def test_a_file_from_other_settings_is_refused(file, change):
    X = planted()[0]
    wlra().fit(X, checkpoint=file)
    assert_refused(file, f"from a fit with {next(iter(change))}=", wlra(**change), X)


OTHER_DATA = {
    "scaled": lambda X, W: (2 * X, W),
    "shifted": lambda X, W: (X + 1, W),
    "negated": lambda X, W: (-X, W),
    "shuffled": lambda X, W: (X[::-1], W[::-1]),
    "unweighted": lambda X, W: (X, None),
    "fewer columns": lambda X, W: (X[:, 1:], W[:, 1:]),
}


@pytest.mark.parametrize("change", OTHER_DATA)
def test_a_file_from_other_data_is_refused(file, change):
    X, W = planted()
    wlra().fit(X, weights=W, checkpoint=file)
    assert_refused(file, "other data|shape=", wlra(), *OTHER_DATA[change](X, W))


FOREIGN = {
    "text": lambda stream, _: stream.write(b"user,item,rating\n"),
    "empty": lambda stream, _: None,
    "array": lambda stream, _: np.save(stream, np.ones(3)),
    "arrays": lambda stream, _: np.savez(stream, format=np.ones(3)),
    "pickle": lambda stream, _: pickle.dump(wlra(), stream),
    "cut short": lambda stream, real: stream.write(real[:-100]),
    "damaged": lambda stream, real: stream.write(real[:1000] + bytes(200) + real[1200:]),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_file_is_refused(file, kind):
    X = planted()[0]
    wlra().fit(X, checkpoint=file)
    real = file.read_bytes()
    with file.open("wb") as stream:
        FOREIGN[kind](stream, real)
    assert_refused(file, "not a checkpoint of skwlra", wlra(), X)


def test_a_file_from_a_later_release_is_refused(file):
    np.savez(file, format=99)
    assert_refused(file, "later release", wlra(), planted()[0])


def test_unusable_places_and_solvers_are_refused_at_once(file):
    X = planted()[0]
    for place in (True, file.parent, file / "below.npz"):
        with pytest.raises(ValueError, match="checkpoint must"):
            wlra().fit(X, checkpoint=place)
    with pytest.raises(ValueError, match='checkpoint needs solver="adaptive"'):
        wlra(solver="entrywise").fit(X, checkpoint=file)
    assert not file.exists()
