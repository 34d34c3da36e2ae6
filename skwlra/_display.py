"""The progress bar of `verbose`."""

from typing import Any

from skwlra._objective import Evaluation, Objective
from skwlra._solvers.progress import Listener


class Display:
    """One bar on standard error for each stage of a fit. Silent unless `verbose`."""

    def __init__(self, verbose: int, max_iter: int) -> None:
        self._verbose, self._max_iter = verbose, max_iter
        self._bar: Any = None

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def search(self, title: str = "choosing lam") -> Listener | None:
        return self._open(title, None)

    def descent(self, attempt: int) -> Listener | None:
        return self._open(f"start {attempt + 1}" if attempt else "fitting", self._max_iter)

    def begin(self, title: str, total: int | None) -> None:
        if self._verbose:
            from tqdm import tqdm  # slow to import

            self._close()
            self._bar = tqdm(desc=title, total=total, unit=" passes")

    def advance(self, status: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update()

    def _open(self, title: str, total: int | None) -> Listener | None:
        self.begin(title, total)
        return self._listen if self._verbose else None

    def _listen(self, stage: str, objective: Objective, at: Evaluation) -> None:
        self.advance(f"{stage}, objective={objective.reported_value(at.value):.6g}")

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n  # stopping early is success, so show a full bar
            self._bar.close()
            self._bar = None
