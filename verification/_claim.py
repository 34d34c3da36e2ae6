"""What a claim is, and what checking one returns."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Method = Literal["exact", "finite differences", "simulation"]
Scope = Literal["all sizes", "fixed sizes", "observed"]


@dataclass(frozen=True)
class Context:
    """The user's choices, as one claim sees them."""

    seed: int = 0
    thorough: bool = False
    seeds: range | None = None  # the laws' problems, in place of those that follow from `seed`
    estimator: str | None = None  # the one that gets all of those problems
    jobs: int = 1
    chosen: tuple[str, ...] = ()  # the names of all the claims in this run
    shared: dict[str, Any] = field(default_factory=dict)  # work that several of them need

    def rng(self, name: str) -> np.random.Generator:
        """A stream that does not depend on which other claims are run."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def count(self, default: int, thorough: int) -> int:
        return thorough if self.thorough else default


@dataclass(frozen=True)
class Finding:
    """The worst figure that a check met, and the limit that it is held to."""

    measure: str  # what the figure is, in a few words
    value: float
    relation: Literal["<=", ">="]
    limit: float
    detail: str = ""
    # File stem → a function that draws on an empty matplotlib Figure, called only for a report.
    figures: Mapping[str, Callable[[Any], None]] = field(default_factory=dict)
    notes: Sequence[str] = ()  # shown whatever the verdict

    @property
    def holds(self) -> bool:
        """False for NaN."""
        return bool(self.value <= self.limit if self.relation == "<=" else self.value >= self.limit)


@dataclass(frozen=True)
class Claim:
    """A statement of the paper, about it or about an estimator, with its check.

    For an `erratum`, a finding that holds means that the counter-example works.
    """

    name: str  # for the command line, such as "gradient-exact"
    reference: str  # the paper's number, such as "(3.12)", or the estimator's name
    statement: str
    method: Method
    scope: Scope
    check: Callable[[Context], Finding]
    erratum: bool = False
