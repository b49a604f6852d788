"""The errors that users see. Each message names the cause and the remedy."""

from vad.core.addresses import redact_credentials


class VadError(Exception):
    """An operation that could not be completed."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class UsageError(VadError):
    """An invalid argument, setting or input file."""

    exit_status = 2


class UnreadableClipError(VadError):
    """A clip from which no frame can be decoded."""


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error)
