"""A progress bar on standard error, drawn only on a terminal."""

import sys
import time

from tfl_run.commands.terminal import width

_SECONDS_BETWEEN_DRAWS = 0.1
_BAR_WIDTH = 20


class Progress:
    """A context manager, which takes the bar away when it ends. `total` may be set later."""

    def __init__(self, total: int | None = None, unit: str = "items") -> None:
        self.total = total
        self.done = 0
        self._unit = unit
        self._is_shown = sys.stderr.isatty()
        self._started = time.monotonic()
        self._next_draw = self._started

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        wipe()

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self._is_shown and (now := time.monotonic()) >= self._next_draw:
            self._next_draw = now + _SECONDS_BETWEEN_DRAWS
            _overwrite_line(self._text(max(now - self._started, 1e-6)))

    def make_room(self) -> None:
        """Call this before printing a result. The next `advance` draws the bar below it."""
        if self._is_shown and sys.stdout.isatty():
            wipe()
            self._next_draw = 0

    def _text(self, elapsed: float) -> str:
        rate = self.done / elapsed
        if not self.total or not self.done:
            return f"{self.done:,} {self._unit}  {rate:,.1f}/s"
        bar = ("#" * (_BAR_WIDTH * self.done // self.total)).ljust(_BAR_WIDTH, "-")
        minutes, seconds = divmod(round(max(self.total - self.done, 0) / rate), 60)
        count = f"{self.done:,}/{self.total:,} {self._unit}"
        return f"[{bar}] {count}  {rate:,.1f}/s  {minutes}:{seconds:02} left"


def wipe() -> None:
    """Blank the line that a bar may be on."""
    if sys.stderr.isatty():
        _overwrite_line("")


def _overwrite_line(text: str) -> None:
    room = width() - 1
    sys.stderr.write(f"\r{text[:room]:{room}}\r")
    sys.stderr.flush()
