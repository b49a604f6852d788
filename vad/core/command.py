"""The logging, signal handling and exit status that all commands share."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from vad.core.addresses import redact_credentials
from vad.core.errors import VadError, describe_error
from vad.core.log import logger


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return prefix + redact_credentials(record.getMessage())


@contextmanager
def run_as_command() -> Iterator[None]:
    """Log to standard error, and turn an expected failure into one message and an exit status."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # SystemExit runs the `finally` blocks that stop workers and remove temporary files.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (VadError, OSError) as error:
        logger.error(describe_error(error))
        raise SystemExit(getattr(error, "exit_status", 1)) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        logger.removeHandler(handler)
