"""The state of a fit between passes, in a file of plain arrays."""

import json
import os
import zlib
from pathlib import Path as FilePath
from typing import Any
from zipfile import BadZipFile

import numpy as np

from skwlra._base.migration import migrate_checkpoint, migrate_fingerprint
from skwlra._data.source import Source
from skwlra._models.riemannian.holdout_fits import FoldErrors, Key
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import Settings
from skwlra._optim.objective import Evaluation, Objective
from skwlra._optim.solvers.progress import Listener
from skwlra._optim.start import Start
from skwlra._robust.weights import typical_weights
from skwlra._robust.winsorizing import column_bulks
from skwlra._utils.atomic_file import FileInUseError, clear_drafts, replace_file
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

_FORMAT = 3
_SETTINGS = ("lam", "penalty", "loss", "center", "scale")
_FIELDS = ("basis", "singular_values", "offsets")
_REMEDY = "Give this fit a file of its own, or delete that one to start afresh."


def check_checkpoint(value: Any, settings: Settings) -> FilePath | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"checkpoint must be None or the path of a file, got {value!r}.")
    if settings.solver == "entrywise":
        raise ValueError('checkpoint needs solver="adaptive", got solver="entrywise".')
    if settings.share not in (None, 1):
        raise ValueError(
            f"checkpoint needs one rank, and n_components={settings.share:g} tries several. "
            "Pass a whole number."
        )
    file = FilePath(value).expanduser()
    if file.is_dir() or not file.parent.is_dir():
        raise ValueError(f"checkpoint must name a file in a folder that exists, got {value!r}.")
    return file


def _pack(name: str, start: Start) -> dict[str, Array]:
    return {f"{name}_{field}": getattr(start, field) for field in _FIELDS}


def _pack_generator(rng: np.random.Generator) -> dict[str, Array]:
    return {"generator": np.array(json.dumps(rng.bit_generator.state, default=np.ndarray.tolist))}


def _checksums(source: Source) -> list[int]:
    """Of the entries, whose order the columns' statistics cannot tell. Zeros if they are lazy."""
    if source.is_lazy:
        return [0] * 4
    return [zlib.crc32(array.data) for array in source.entries.arrays]


def _summary(source: Source, problem: Problem, settings: Settings) -> Array:
    """Each column's count, weight, size and centre.

    Under a robust loss, the `problem` is of a copy that a later release may make differently.
    """
    if settings.is_robust:
        medians = np.nan_to_num(column_bulks(source)[0])
        return np.stack([source.column_counts, typical_weights(source), 0 * medians, medians])
    measured = problem.measured
    return np.stack([measured.counts, measured.mean_weights, measured.sizes, measured.center])


class Checkpoint:
    """Saves the trials of lam, then the descents. Without a `file` it holds and saves nothing."""

    def __init__(
        self,
        file: FilePath | None,
        source: Source,
        problem: Problem,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._file, self.generator, self.lam = file, rng, 0.0
        self._saved: dict[str, Array] = {}
        self._in_use = False  # a file that stays locked is neither waited for nor reported again
        if file is None:
            return
        identity = {
            "n_components": settings.rank,
            **{name: getattr(settings, name) for name in _SETTINGS},
            "shape": list(problem.objective.source.shape),
            "transposition": problem.is_transposed,
        }
        self._header = {
            "format": np.array(_FORMAT),
            "identity": np.array(json.dumps(identity)),
            "summary": _summary(source, problem, settings),
            "checksums": np.array(_checksums(source)),
            **_pack_generator(rng),
        }
        if file.exists():
            self._load(file, identity)
        clear_drafts(file)

    def _load(self, file: FilePath, identity: dict[str, Any]) -> None:
        try:
            with file.open("rb") as stream, np.load(stream) as arrays:
                self._saved = dict(arrays)
            later = int(self._saved["format"]) > _FORMAT
            header = {} if later else {name: self._saved[name] for name in self._header}
        except (KeyError, ValueError, TypeError, EOFError, BadZipFile):
            raise ValueError(f"{file} is not a checkpoint of skwlra. {_REMEDY}") from None
        if later:
            raise ValueError(f"{file} is from a later release of skwlra. Upgrade, to go on.")
        for name, value in migrate_checkpoint(json.loads(str(header["identity"]))).items():
            if value != identity[name]:
                raise ValueError(
                    f"{file} is from a fit with {name}={value!r}, and this one has "
                    f"{identity[name]!r}. {_REMEDY}"
                )
        header = migrate_fingerprint(header, self._header)
        theirs, ours = header["checksums"], self._header["checksums"]
        summary = self._header["summary"]
        # A centre may be zero but for rounding, so it is judged beside its column's size.
        tolerance = 1e-6 * (np.abs(summary) + np.outer([0, 0, 0, 1], summary[2]))
        similar = np.all(np.abs(header["summary"] - summary) <= tolerance)
        if not similar or (theirs.any() and ours.any() and np.any(theirs != ours)):
            raise ValueError(f"{file} is from a fit to other data or weights. {_REMEDY}")
        self._header = header | {"format": np.array(_FORMAT)}
        # The same random numbers give the same start, so that errors stay comparable.
        state = json.loads(str(header["generator"]))
        self.generator = np.random.Generator(getattr(np.random, state["bit_generator"])())
        self.generator.bit_generator.state = state

    def _save(self, arrays: dict[str, Any]) -> None:
        assert self._file is not None
        contents: dict[str, Any] = self._header | arrays
        try:
            replace_file(self._file, lambda file: np.savez(file, **contents), wait=not self._in_use)
        except FileInUseError as error:
            if not self._in_use:
                warn_caller(
                    f"The checkpoint {error} The fit goes on, and tries again after each pass. "
                    "Close any program that has the file open.",
                    UserWarning,
                )
            self._in_use = True
        else:
            self._in_use = False

    def _start(self, name: str) -> Start | None:
        if f"{name}_basis" not in self._saved:
            return None
        saved: dict[str, Any] = {field: self._saved[f"{name}_{field}"] for field in _FIELDS}
        return Start(**saved)

    def save_fold_errors(self, known: dict[Key, FoldErrors]) -> None:
        if self._file is not None:
            rows = [np.append(key, fold_errors.numbers) for key, fold_errors in known.items()]
            self._save({"trials": np.array(rows)})

    def fold_errors(self) -> dict[Key, FoldErrors]:
        """Those of the trials that the file holds."""
        return {
            (int(row[0]), int(row[1]), float(row[2])): FoldErrors.of(row[3:])
            for row in self._saved.get("trials", ())
        }

    def descent(self) -> tuple[float, Start] | None:
        """The user's lam and the latest point, if the fit had come as far as a descent."""
        start = self._start("latest")
        return None if start is None else (float(self._saved["lam"]), start)

    def attempts(self) -> tuple[int, Start | None]:
        """Which of the `n_init` descents that was, and the best end of those before it."""
        return int(self._saved.get("attempt", 0)), self._start("best")

    def watch(
        self, other: Listener | None, attempt: int, best: Evaluation | None
    ) -> Listener | None:
        """A listener that saves after every pass, and then calls the `other`."""
        if self._file is None:
            return other

        def listen(stage: str, objective: Objective, at: Evaluation) -> None:
            # The generator as it is now, or later starts would repeat the draws of earlier ones.
            arrays = _pack("latest", Start.at(objective, at)) | _pack_generator(self.generator)
            if best is not None:
                arrays |= _pack("best", Start.at(objective, best))
            self._save({"lam": self.lam, "attempt": attempt, **arrays})
            if other is not None:
                other(stage, objective, at)

        return listen
