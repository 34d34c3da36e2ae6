"""The progress bar of `verbose`."""

from typing import Any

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

    def search(self) -> Listener | None:
        return self._open("choosing lam", None)

    def descent(self, attempt: int) -> Listener | None:
        return self._open(f"start {attempt + 1}" if attempt else "fitting", self._max_iter)

    def _open(self, title: str, total: int | None) -> Listener | None:
        if not self._verbose:
            return None
        from tqdm import tqdm  # slow to import

        self._close()
        self._bar = tqdm(desc=title, total=total, unit=" passes")
        return self._advance

    def _advance(self, stage: str, objective: float) -> None:
        self._bar.set_postfix_str(f"{stage}, objective={objective:.6g}", refresh=False)
        self._bar.update()

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n  # stopping early is success, so show a full bar
            self._bar.close()
            self._bar = None
