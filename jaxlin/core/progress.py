"""A progress bar that appears only once a solve has run for a while."""

import sys
import time
from typing import Any

DELAY = 1.0  # seconds


class Progress:
    """``wanted=None`` shows it in a terminal or a notebook."""

    def __init__(self, name: str, wanted: bool | None, total: int | None = None) -> None:
        self._name, self._wanted, self._total = name, wanted, total
        self._started: float | None = None
        self._bar: Any = None
        self._done = 0.0

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, more: float) -> None:
        self.update(self._done + more)

    def update(self, done: float, optimality: float | None = None, tol: float = 0.0) -> None:
        self._done = done
        if self._started is None:  # the clock starts here so that compiling does not count
            self._started = time.monotonic()
        if not self._wanted and time.monotonic() - self._started < DELAY:
            return
        if self._bar is None:
            from tqdm import tqdm  # imported here because most fits never need its 40 ms

            disable = None if self._wanted is None else not self._wanted  # None asks isatty
            if self._wanted is None and "ipykernel" in sys.modules:
                disable = False
            self._bar = tqdm(
                desc=self._name,
                initial=0 if self._total else round(done),
                total=self._total,
                disable=disable,
                leave=False,
            )
        if optimality is not None:
            self._bar.set_postfix_str(f"optimality {optimality:.1e}, tol {tol:g}", refresh=False)
        self._bar.update(min(round(done), self._total or done) - self._bar.n)
