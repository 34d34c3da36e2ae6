import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from skwlra import RiemannianWLRA
from skwlra._data.entries import Entries
from verification.benchmarks import __main__ as command
from verification.benchmarks._data import generated_stars, ratings, star_sets
from verification.benchmarks._objective import Factors
from verification.benchmarks._options import Options
from verification.benchmarks._peak import pass_work
from verification.benchmarks._report import Report
from verification.benchmarks.suites import likeness, peers, sparse


@pytest.fixture
def options(tmp_path):
    return Options(data=tmp_path, output=tmp_path, threads=1, seed=0, quick=True)


def saved(suite, options):
    return json.loads((options.output / f"{suite}.json").read_text())


def run_sparse_against(peer_settings, options, monkeypatch):
    """The suite's two tables, with a fit of our own in cmfrec's place that claims 100 s."""

    def peer(problem, options, rank, lam):
        model = RiemannianWLRA(rank, random_state=0, **sparse.SETTINGS, **peer_settings)
        model.fit(problem.X)
        U, s, Vt = np.linalg.svd(model.embedding_.astype(float) @ model.components_, False)
        return 100.0, Factors((U * s**0.5)[:, :rank], (Vt.T * s**0.5)[:, :rank])

    monkeypatch.setattr(sparse, "cmfrec_als", peer)
    monkeypatch.setattr(sparse, "NEEDS", ())
    monkeypatch.setattr(sparse, "star_sets", lambda *_: [generated_stars((150, 80, 4000), 0)])
    monkeypatch.setattr("verification.benchmarks._timing._MOST_REPEATS", 1)
    command.main(["sparse", "--quick", "--output", str(options.output)])
    return saved("sparse", options)["tables"]


def test_sparse_times_the_default_fit_on_one_thread_and_on_two(options, monkeypatch):
    rows, means = run_sparse_against({"max_iter": 3}, options, monkeypatch)
    assert [(row["Threads"], row["k"]) for row in rows] == [(1, 10), (1, 16), (2, 10), (2, 16)]
    X = ratings((150, 80, 4000), 0).X
    default = RiemannianWLRA(10, lam=10, penalty="nuclear", center=None, random_state=0).fit(X)
    assert rows[0]["Its passes"] == default.n_iter_
    for row in rows:
        assert row["At or below"]
        assert 3 <= row["Passes"] <= 4 < row["Its passes"]
        assert row["Ratio, default fit"] == pytest.approx(100 / row["Default fit (s)"])
    for mean, pair in zip(means, (rows[:2], rows[2:]), strict=True):
        for name in ("default fit", "to the objective"):
            first, second = (row[f"Ratio, {name}"] for row in pair)
            assert mean[f"{name.capitalize()}, mean"] == pytest.approx((first * second) ** 0.5)
            assert mean[f"{name.capitalize()}, least"] == min(first, second)


@pytest.mark.thorough
def test_a_default_fit_that_ends_above_the_peer_earns_no_mean(options, monkeypatch):
    rows, means = run_sparse_against({"tol": 1e-12}, options, monkeypatch)
    assert not any(row["At or below"] for row in rows)
    assert [mean["Default fit, mean"] for mean in means] == [None, None]


def test_the_command_chooses_sizes_and_threads():
    _, usual = command._parse(["sparse"])
    assert (usual.sizes, usual.threads, usual.thread_counts()) == ((), 1, (1, 2))
    _, chosen = command._parse(["--sizes", "10m,100K,10M", "--threads", "1", "sparse"])
    assert (chosen.sizes, chosen.thread_counts((2,))) == (("100K", "10M"), (1,))


def test_only_the_chosen_sizes_are_made(options):
    np.savez(options.data / "ml100k.npz", row=[0, 1], col=[1, 0], value=[5, 2], shape=[2, 2])
    options = replace(options, quick=False, sizes=("100K",))
    [real] = star_sets(("1M",), options, Report("demo", options, {}))
    assert_array_equal(real.less_mean().X.toarray(), [[0, 1.5], [-1.5, 0]])
    assert_array_equal(real.X.toarray(), [[0, 5], [2, 0]])


def test_absent_peers_are_skipped(options, monkeypatch):
    monkeypatch.setattr(peers, "find_spec", lambda name: None)
    command.main(["peers", "--quick", "--output", str(options.output)])
    results = saved("peers", options)
    assert results["tables"] == []
    assert [reason.split(":")[0] for reason in results["skipped"]] == ["ml100k", "LIBMF", "irspack"]


def test_held_ratings_and_training_ratings_make_up_the_whole():
    problem = generated_stars((60, 40, 1000), 0)
    training, cells, stars = peers.hold_out(problem, 0)
    assert 70 < len(stars) < 130
    held = csr_array((stars, cells), shape=problem.X.shape)
    assert_array_equal((training.X + held).toarray(), problem.X.toarray())


def test_a_line_that_libmf_has_not_seen_gets_the_mean():
    factors = Factors(np.array([[1.0, 2.0]]), np.array([[np.nan, np.nan], [0.5, 0.25]]))
    assert_array_equal(peers.predict(factors, ([0, 0], [0, 1]), 2.5), [2.5, 3.5])


def test_a_race_times_only_fits_that_reach_the_target(monkeypatch):
    monkeypatch.setattr(peers, "timed", lambda fit: (float(np.prod(fit())), None))

    def race(target):
        return peers.seconds_to(
            target, lambda *both: both, [8, 16], lambda at: 1 / at[0] + 1 / at[1]
        )

    assert [race(0.4), race(0.15), race(0.1)] == [8 * 4, 16 * 12, None]


def test_the_work_of_a_pass_is_counted_as_documented():
    entries = Entries(np.array([0, 2, 5]), np.array([0, 1, 0, 1, 2]), np.ones(5, "f"), None, 3)
    assert pass_work(entries, 3) == (5 * (12 + 18) + 2 * (9 + 18), 5 * 8 + 2 * 12, 5 * 48)


def test_gini_is_half_the_relative_mean_difference():
    counts = np.random.default_rng(0).geometric(0.05, 50)
    expected = np.abs(counts[:, None] - counts).mean() / (2 * counts.mean())
    assert likeness.gini(counts) == pytest.approx(expected)
