"""Sweeps until the bound stops rising, with larger moves that are kept only if it rises."""

from copy import deepcopy
from dataclasses import replace
from itertools import islice

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._models.bayes.components import (
    add_components,
    first_state,
    keep_components,
    least_reliability,
    n_lasting,
    reliabilities,
    unweighted_size,
    with_far_rows,
    with_features,
    without_single_row_components,
)
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.refactoring import refactorings
from skwlra._models.bayes.sweep import State, sweep
from skwlra._models.bayes.tied_fits import rests_on_ties, with_noise_floor
from skwlra._optim.monitor import Monitor
from skwlra._robust.far_rows import WILD
from skwlra._utils.progress_bar import ProgressBar

# For a fit that only informs another. A gain of this much for each entry changes errors by 0.1%.
ROUGH_TOL = 1e-3
# Pruning from many components finds weak ones that adding would miss, so a fit starts with up to
# 32, and at most four unknowns an entry. In sparse data spare ones are dear and seldom needed: it
# starts with one for each percent of the cells that it has, or with six entries an unknown.
_LEAST_AT_FIRST, _MOST_AT_FIRST, _MOST_UNKNOWNS, _ENTRIES_PER_UNKNOWN = 8, 32, 4, 6
# Reliabilities: of a component on its way to zero, which sweeps alone would only creep towards,
# and of one that has to earn its place. Stronger ones stay, since the bound undervalues them.
_DYING, _DOUBTFUL = 0.01, 0.3
# What a refactoring, which may remove stronger ones, can cost the fit of each entry.
_HARMLESS = 3e-4
_MOST_REFACTORINGS = 3
_MOST_MOMENTUM = 0.9
# The rank is reconsidered once a sweep gains less than this for each entry.
_CALM = 3e-4
# The pattern of entries is tried sooner, since it may save components that would be dropped.
_READY, _PATTERN_SWEEPS = 3e-3, 4
_DROPPING_SWEEPS, _ADDING_SWEEPS, _REFACTORING_SWEEPS, _SINGLE_ROW_SWEEPS = 3, 8, 8, 12


def _first_rank(data: Data) -> int:
    (m, n), size = data.rows.shape, data.rows.size
    wanted = max(100 * size // (m * n), size // (_ENTRIES_PER_UNKNOWN * (m + n)), _LEAST_AT_FIRST)
    return min(wanted, _MOST_AT_FIRST, _MOST_UNKNOWNS * size // (m + n))


def _start(data: Data, rank: int, max_iter: int, rng: np.random.Generator) -> State:
    """With `rank` components, unless a rough fit of a few shows that it has one to spare.

    That is a doubtful one, without which the bound is higher. A sweep costs the square of the
    rank, so the rough fit is made where its sweeps cost under a quarter of the others.
    """
    if rank > 2 * _LEAST_AT_FIRST:
        monitor = Monitor(max_iter, _READY / (1 - _MOST_MOMENTUM))
        rough = at_rank(data, _LEAST_AT_FIRST, monitor, deepcopy(rng))
        if least_reliability(rough) < _DOUBTFUL:
            fewer = keep_components(data, rough, rough.rank - 1)
            if sweep(data, fewer).elbo > sweep(data, rough).elbo:
                return rough
    return first_state(data, rank, rng)


def maximize_elbo(
    data: Data, most_rank: int, monitor: Monitor, rng: np.random.Generator, bar: ProgressBar
) -> State:
    """The best state that is found. The history has a row for each sweep, even an undone one."""
    most_rank = min(most_rank, *data.rows.shape)
    state = _start(data, min(most_rank, _first_rank(data)), monitor.max_iter, rng)
    return _RankAdaptiveAscent(data, state, monitor, bar, most_rank, rng).run()


def most_probable(
    choices: list[Data],
    most_rank: int,
    stopping: tuple[int, float],
    rng: np.random.Generator,
    bar: ProgressBar,
) -> tuple[Data, State, Monitor]:
    """The fit with the greatest bound, among `choices` of units for the same entries."""

    def fit(data: Data) -> tuple[Data, State, Monitor]:
        monitor = Monitor(*stopping)
        bar.begin("fitting", monitor.max_iter)
        return data, maximize_elbo(data, most_rank, monitor, rng, bar), monitor

    fits = []
    for data in choices:
        found = fit(data)
        if rests_on_ties(*found[:2]):
            other = fit(with_noise_floor(data))
            found = found if rests_on_ties(*other[:2]) else other
        fits.append(found)
    return max(fits, key=lambda fit: fit[1].elbo)


def at_rank(data: Data, rank: int, monitor: Monitor, rng: np.random.Generator) -> State:
    """From a new start, without the search for the rank, which takes most of a small fit's time."""
    return resume(data, first_state(data, min(rank, *data.rows.shape), rng), monitor)


def resume(data: Data, state: State, monitor: Monitor) -> State:
    """From the fit of other entries in the same columns, at its rank."""
    return _Ascent(data, replace(state, elbo=-np.inf, locals_=None), monitor, ProgressBar(0)).run()


class _Ascent:
    """Sweeps with momentum. For the monitor, the size of a log density is the number of entries."""

    def __init__(self, data: Data, state: State, monitor: Monitor, bar: ProgressBar) -> None:
        self._data, self.state, self._monitor, self._bar = data, state, monitor, bar
        self.gain = np.inf  # of the latest ordinary sweep, for each entry

    def run(self) -> State:
        data, monitor, earlier, streak = self._data, self._monitor, self.state, 0
        while monitor.running:
            state, momentum = self.state, min(_MOST_MOMENTUM, max(streak - 1, 0) / (streak + 2))
            proposal = sweep(data, _extrapolated(state, earlier, momentum) if momentum else state)
            rose = bool(proposal.elbo >= state.elbo)
            if rose or (data.has_sites and not momentum and np.isfinite(proposal.elbo)):
                self.state = proposal
            earlier, streak, undone = state, streak + 1 if rose else 0, momentum and not rose
            self._log(in_trend=not undone)
            if undone:
                continue
            if not np.isfinite(self.state.elbo):  # not even one sweep has succeeded
                break
            self.gain = abs(self.state.elbo - state.elbo) / data.rows.size
            # A trend that is still short cannot show what the momentum will yet gain.
            left = max(
                monitor.extrapolated_gain(), self.gain * data.rows.size / (1 - _MOST_MOMENTUM)
            )
            if self.state is state:  # a plain sweep has met rounding, and would fail again
                left = 0.0
            monitor.stop_if_below(left, data.rows.size)
            if self._jump(monitor.converged):
                monitor.forget_trend()
                monitor.converged, streak = False, 0
        return self.state

    def _log(self, *, in_trend: bool) -> None:
        elbo, rank = self.state.elbo, self.state.rank
        row = {"objective": -elbo / self._data.rows.size, "elbo": elbo, "n_active_components": rank}
        self._monitor.log(-elbo if in_trend else None, **row)
        self._bar.advance(f"elbo={elbo:.8g}, {rank} components")

    def _jump(self, settled: bool) -> bool:
        """Whether a larger move has replaced the state."""
        return False


class _RankAdaptiveAscent(_Ascent):
    def __init__(
        self,
        data: Data,
        state: State,
        monitor: Monitor,
        bar: ProgressBar,
        most_rank: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(data, state, monitor, bar)
        self._most_rank, self._rng = most_rank, rng
        self._refused_rank = self._added_from = self._examined_rank = -1
        # How many components were to last when a refactoring was refused.
        self._refused_lasting, self._may_use_pattern = np.inf, data.may_use_pattern
        self._size, self._n_far = unweighted_size(data), np.inf
        self._may_pool = data.noise == "auto" and bool(data.likelihood and data.likelihood.tails)

    def _jump(self, settled: bool) -> bool:
        moves = (
            self._start_wider,
            self._start_with_common_noise,
            self._admit_far_rows,
            self._use_pattern,
            self._drop_single_row_components,
            self._refactor,
            self._drop,
            self._add,
        )
        return any(move(settled) for move in moves)

    def _try(self, proposal: State, sweeps: int, least_fit: float = -np.inf) -> bool:
        """Sweep from a proposal, and adopt the first result that beats the present state."""
        for left in range(min(sweeps, self._monitor.passes_left) - 1, -1, -1):
            before, proposal = proposal.elbo, sweep(self._data, proposal)
            lack = max(self.state.elbo - proposal.elbo, least_fit - proposal.fit)
            if better := bool(lack <= 0):
                self.state = proposal
            state = self.state
            self._log(in_trend=better)
            if better or not (left and np.isfinite(lack)):
                return better
            kept = int(np.sum(reliabilities(proposal) >= _DYING))
            if kept <= state.rank < proposal.rank:
                break
            if state.rank < kept < proposal.rank:
                proposal = keep_components(self._data, proposal, kept)
            elif 0 < left * (proposal.elbo - before) < lack:
                break
        return False

    def _drop(self, settled: bool) -> bool:
        state, shares = self.state, reliabilities(self.state)
        if state.rank == self._refused_rank and not settled:
            return False
        counts = {int(np.sum(shares < _DYING))} - {0}
        if not counts and (settled or self.gain <= _CALM) and shares.min(initial=1.0) < _DOUBTFUL:
            # By bisection: the weaker half of the doubtful ones, or else the weakest alone.
            counts = {max(int(np.sum(shares < _DOUBTFUL)) // 2, 1), 1}
        for count in sorted(counts, reverse=True):
            if self._try(keep_components(self._data, state, state.rank - count), _DROPPING_SWEEPS):
                return True
            self._refused_rank = state.rank
        return False

    def _start_wider(self, settled: bool) -> bool:
        """Light rows that lie far outside the rows' prior are shrunk to nothing. Where error bars
        grow with the values, their misfit then passes for noise, and no sweep leads out of that.
        """
        if self._size <= WILD or not (settled or self.gain <= _CALM):
            return False
        size, self._size = self._size, 1.0
        return self._restart(self._data, size)

    def _start_with_common_noise(self, settled: bool) -> bool:
        """A short column's own noise can take in its wild values before the tails do."""
        if not (self._may_pool and (settled or self.gain <= _CALM)):
            return False
        self._may_pool = False
        return not self.state.noise.is_common and self._restart(replace(self._data, noise="common"))

    def _restart(self, data: Data, size: float = 1.0) -> bool:
        rank = min(self._most_rank, max(2 * self.state.rank, _LEAST_AT_FIRST))
        start = first_state(data, rank, deepcopy(self._rng), size)
        rough = resume(data, start, Monitor(self._monitor.max_iter, _READY / (1 - _MOST_MOMENTUM)))
        return rough.elbo > self.state.elbo and self._try(rough, 1)

    def _admit_far_rows(self, settled: bool) -> bool:
        """The one move that may lower the bound. A Gaussian prior charges a far row the square of
        its size, and Student's noise only the logarithm, however well its entries agree.
        """
        if not (settled and self._monitor.passes_left):
            return False
        count, proposal = with_far_rows(self._data, self.state)
        if not 0 < count < self._n_far:
            return False
        self._n_far, self.state = count, sweep(self._data, proposal)
        self._log(in_trend=True)
        return True

    def _use_pattern(self, settled: bool) -> bool:
        if not (self._may_use_pattern and (settled or self.gain <= _READY)):
            return False
        self._may_use_pattern = False
        return self._try(with_features(self.state, self._data.pattern_groups()), _PATTERN_SWEEPS)

    def _drop_single_row_components(self, settled: bool) -> bool:
        if self._examined_rank == self.state.rank or not (settled or self.gain <= _CALM):
            return False
        self._examined_rank, fewer = (
            self.state.rank,
            without_single_row_components(self._data, self.state),
        )
        return fewer is not None and self._try(fewer, _SINGLE_ROW_SWEEPS)

    def _refactor(self, settled: bool) -> bool:
        if self.state.row_side or self.state.column_side:  # it knows only the plain model
            return False
        if not (settled or self.gain <= _CALM):
            return False
        lasting = n_lasting(self._data, self.state)
        if not settled and lasting >= self._refused_lasting:
            return False
        most_loss = _HARMLESS * self._data.rows.size
        least_fit = self.state.fit - most_loss
        # The lowest rank may lack a component that is faint but real.
        proposals = islice(refactorings(self._data, self.state, most_loss), _MOST_REFACTORINGS)
        # What fading components add to the fit is noise, and in a wide matrix that is much.
        rose = any(
            self._try(fewer, _REFACTORING_SWEEPS, least_fit if fewer.rank < lasting else -np.inf)
            for fewer in proposals
        )
        self._refused_lasting = np.inf if rose else lasting
        return rose

    def _add(self, settled: bool) -> bool:
        """Weak components may have drowned early on, in the misfit of the strong ones."""
        state = self.state
        room = self._most_rank - state.rank
        if not (room and state.rank > self._added_from and (settled or self.gain <= _CALM)):
            return False
        if not settled and least_reliability(state) < _DOUBTFUL:  # one may yet prove spare
            return False
        self._added_from = state.rank
        count = min(room, max(2, state.rank // 2))
        return self._try(add_components(self._data, state, count, self._rng), _ADDING_SWEEPS)


def _extrapolated(state: State, earlier: State, momentum: float) -> State:
    means = state.columns.means + momentum * (state.columns.means - earlier.columns.means)
    growth = (state.noise.precisions / earlier.noise.precisions) ** momentum
    sides = (state.row_side, earlier.row_side), (state.column_side, earlier.column_side)
    row_side, column_side = (now and old and now.pushed(old, momentum) for now, old in sides)
    return replace(
        state,
        row_prior=state.row_prior.pushed(earlier.row_prior, momentum),
        column_prior=state.column_prior.pushed(earlier.column_prior, momentum),
        row_side=row_side,
        column_side=column_side,
        columns=Gaussians(means, state.columns.covariances),
        noise=replace(state.noise, precisions=state.noise.precisions * growth),
    )
