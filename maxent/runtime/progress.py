"""The progress bar."""

import sys
import time
from typing import Any, Self

_DISPLAY_DELAY_SECONDS = 2.0


class ProgressBar:
    """A single-line progress bar on standard error.

    With ``verbose=True`` it appears immediately. With ``"auto"`` it appears after two seconds, and
    only in a terminal or a notebook.
    """

    def __init__(self, verbose: bool | int | str) -> None:
        self._start_time = time.monotonic()
        self._bar: Any = None
        self._unit = ""
        if verbose == "auto":
            self._display_delay = _DISPLAY_DELAY_SECONDS if _is_interactive() else float("inf")
        else:
            self._display_delay = 0.0 if verbose else float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def report_extraction(self, n_done: int, n_inputs: int | None) -> None:
        self._update_bar("features", " inputs", n_done, n_inputs, "")

    def report_folds(self, n_done: int, n_paths: int) -> None:
        self._update_bar("folds", " paths", n_done, n_paths, "")

    def report_fit_start(self) -> None:
        self._update_bar("fit", " steps", 0, None, "")

    def report_iteration(self, iteration: int, objective: float) -> None:
        self._update_bar("fit", " steps", iteration, None, f"J={objective:.8g}")

    def _update_bar(
        self, stage: str, unit: str, n_done: int, total: int | None, postfix: str
    ) -> None:
        if time.monotonic() - self._start_time < self._display_delay:
            return
        if unit != self._unit or n_done < self._bar.n:
            from tqdm.auto import tqdm

            self.__exit__()
            self._bar = tqdm(
                desc=stage,
                total=total,
                unit=unit,
                initial=n_done,
                postfix=postfix,
                leave=stage == "fit",
            )
            self._unit = unit
        self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(n_done - self._bar.n)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
