"""A line of progress with the time left: redrawn on a terminal, and otherwise logged once a minute."""

import logging
import sys
import time
from datetime import timedelta

from pylbv.base.progress import clear_progress_bar

log = logging.getLogger(__name__)

_REDRAW_SECONDS, _FIRST_LOG_SECONDS, _LOG_SECONDS = 1, 10, 60


class Progress:
    """Estimates the time left from the rate since its first update, which excludes loading and resumed rows."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None  # time and count
        self._is_terminal = sys.stderr.isatty()
        self._next_time = time.monotonic() + (_REDRAW_SECONDS if self._is_terminal else _FIRST_LOG_SECONDS)

    def report_count(self, count: int, total: int | None) -> None:
        """Report, if it is time to, that `count` rows are done out of `total`, which may not be known yet."""
        now = time.monotonic()
        self._first = self._first or (now, count)
        seconds, new_count = now - self._first[0], count - self._first[1]
        if now < self._next_time or seconds < _REDRAW_SECONDS:
            return
        text = f"{count:,} of {total:,} rows ({count * 100 // total}%)" if total else f"{count:,} rows"
        if new_count > 0:
            text += f", {new_count / seconds:.1f} rows/s"
            text += f", {timedelta(seconds=round((total - count) * seconds / new_count))} left" if total else ""
        if self._is_terminal:
            clear_progress_bar()
            print(text, end="\r", file=sys.stderr, flush=True)
        else:
            log.info("%s", text)
        self._next_time = now + (_REDRAW_SECONDS if self._is_terminal else _LOG_SECONDS)
