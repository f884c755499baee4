"""A progress bar for long fits, on a terminal or in a notebook only."""

import sys
import threading
import time
from typing import Any, Self

_DELAY = 2.0  # seconds before the bar appears, so that a quick fit does not flicker


class Progress:
    """Counts work from any thread. `total` is how much there will be."""

    def __init__(self, description: str, total: float | None = 1.0, *, shown: bool = True) -> None:
        self.description = description
        self.total = total
        self._done = 0.0
        self._due = time.monotonic() + _DELAY
        self._lock = threading.Lock()
        self._bar: Any = None
        watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._wanted = shown and watched

    def advance(self, amount: float) -> None:
        with self._lock:
            self._done += amount
            if self._wanted and self._bar is None and time.monotonic() > self._due:
                from rich import console, progress

                stderr = console.Console(stderr=True)
                self._bar = progress.Progress(console=stderr, transient=True, redirect_stdout=False)
                self._bar.add_task(self.description, total=self.total)
                self._bar.start()
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._wanted = False
            if self._bar is not None:
                self._bar.stop()
