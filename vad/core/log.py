"""Log messages and progress. Both go to standard error, so that standard output stays parseable."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence

PROGRESS_INTERVAL_S = 10

logger = logging.getLogger("vad")


def track_progress[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    """Show a progress bar on a terminal, and otherwise log a line every `PROGRESS_INTERVAL_S`."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import track

        yield from track(items, escape(description), console=Console(stderr=True), transient=True)
        return
    logged_at = time.monotonic()
    for index, item in enumerate(items):
        if time.monotonic() - logged_at > PROGRESS_INTERVAL_S:
            logger.info("%s: %d/%d", description, index, len(items))
            logged_at = time.monotonic()
        yield item


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count} {singular if count == 1 else plural or singular + 's'}"
