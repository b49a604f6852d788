"""Keeping network addresses, which may hold a password anywhere, out of every output."""

import os
import re
from pathlib import Path

REDACTED = "<address>"
# pathlib reduces "://" to ":/", and an address may be typed without its scheme or with a mistyped one.
ADDRESS_PATTERN = re.compile(
    r"[a-z0-9]{2}:[/\\]|//[^/]*@|(?:^|=)[^/\s:=]*:.*@|:[^/]*@|[?&/_](?:password|passwd|pass|pwd|token)=", re.IGNORECASE
)
CREDENTIALS_PATTERN = re.compile(r"[a-z]{2,15}:/\S*[@?=]\S*|(?<![^\s'\"])[^/\s:'\"]+:\S*@\S+", re.IGNORECASE)


def is_address(text: str) -> bool:
    """Return whether `text` contains a URL or credentials. The part of a path that exists may contain anything."""
    if REDACTED not in text and not ADDRESS_PATTERN.search(text):
        return False
    path = Path(text)
    existing_path = next((parent for parent in (path, *path.parents) if os.path.lexists(parent)), Path(path.anchor))
    return REDACTED in text or bool(
        ADDRESS_PATTERN.search(str(path.relative_to(existing_path)) if existing_path.name else text)
    )


def redact_credentials(message: str) -> str:
    """Replace each address in `message` that has a user name or a query."""
    return CREDENTIALS_PATTERN.sub(REDACTED, message)
