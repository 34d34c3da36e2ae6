"""The search's choices, and the monitor's estimate, on cases whose answers are known."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from skwlra._optim.monitor import Monitor
from skwlra._selection.search import Search


def polynomial_folds(count, size, calls):
    """Squared errors of polynomials of each degree, on data that follows a parabola."""

    def fold(seed):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (2, size))
        y = rng.normal(3 * x[:] ** 2, 1.0)

        def losses(degree):
            calls.append((seed, degree))
            return (np.polyval(np.polyfit(x[0], y[0], degree), x[1]) - y[1]) ** 2

        return losses

    return map(fold, range(count))


def test_a_difference_is_that_of_a_paired_t_test():
    search = Search(polynomial_folds(3, 50, []), all_folds=True)
    mean, error = search.difference(0, 2)
    assert mean / error == pytest.approx(ttest_rel(search.losses(0), search.losses(2)).statistic)


def test_folds_are_added_only_while_the_choice_is_open_and_only_for_contenders():
    many, few = [], []
    assert Search(polynomial_folds(10, 20_000, many)).choose(range(5)) == 2
    assert {seed for seed, _ in many} == {0}
    assert Search(polynomial_folds(10, 60, few)).choose(range(5)) == 2
    assert (9, 2) in few
    assert (9, 0) not in few


def test_the_plain_answer_wins_a_tie():
    losses = np.random.default_rng(0).exponential(size=400)
    assert Search([lambda gain: losses * (1 - gain)]).simplest([0, 1e-4], negligible=1e-3) == 0


@pytest.mark.parametrize("rate", [0.3, 0.9, 0.97])
def test_the_monitor_knows_what_a_geometric_descent_has_left(rate):
    monitor = Monitor(2000, 1e-6)
    while monitor.running:
        monitor.log(1 + rate**monitor.n_iter)
        monitor.stop_if_below(monitor.extrapolated_gain(), 1.0)
    assert rate * 1e-6 < rate ** (monitor.n_iter - 1) <= 1.001e-6
