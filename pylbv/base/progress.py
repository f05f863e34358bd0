"""Progress: a bar on a terminal, and otherwise periodic log lines, from which the recipe draws a bar."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sized

PROGRESS_LINE = re.compile(r"^Progress: (\d+)%$", re.MULTILINE)
_DELAY_SECONDS = 0.5


def track_progress[Item](items: Iterable[Item], total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and report progress on stderr. `total` is their number, if they have no length."""
    total = len(items) if isinstance(items, Sized) else total
    if sys.stderr.isatty():
        yield from wrap_in_progress_bar(items, total)
        return
    last_percent, last_time = 0, time.monotonic()
    for index, item in enumerate(items):
        percent = 100 * index // total if total else 0
        if percent > last_percent and time.monotonic() > last_time + _DELAY_SECONDS:
            last_percent, last_time = percent, time.monotonic()
            print(f"Progress: {percent}%", file=sys.stderr)
        yield item


def wrap_in_progress_bar[Item](items: Iterable[Item], total: int | None) -> Iterable[Item]:
    """Wrap the `total` `items` in a progress bar if stderr is a terminal. Call `clear_progress_bar` before printing."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, total=total, leave=False, delay=_DELAY_SECONDS)


def draw_progress_bar(label: str, fraction: float, seconds: float) -> None:
    """Replace the terminal's last line by a bar with `label`, the completed `fraction` and the elapsed `seconds`."""
    from tqdm import tqdm

    bar_format = "  {desc:<40} {percentage:3.0f}% |{bar:20}| {elapsed}"
    line = tqdm.format_meter(fraction, 1, seconds, prefix=label, bar_format=bar_format)
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    print(f"\r{line[: columns - 1]}\033[K", end="", file=sys.stderr, flush=True)


def clear_progress_bar() -> None:
    """Erase the progress bar, if stderr is a terminal."""
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr, flush=True)
