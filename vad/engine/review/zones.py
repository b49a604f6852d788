"""The ignore zones that were drawn in a review. They are stored as one ignore mask, whose metadata lists them."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import Field

from vad.core.errors import UsageError
from vad.core.files import replace_atomically
from vad.core.settings import UnitInterval
from vad.engine.review.verdicts import REVIEW_DIRECTORY, create_review_directory

MASK_FILE = "ignore.png"
ZONES_KEY = "zones"
MAX_ZONE_COUNT = 100

Zones = Annotated[list[tuple[UnitInterval, UnitInterval, UnitInterval, UnitInterval]], Field(max_length=MAX_ZONE_COUNT)]


def find_mask(directory: Path) -> Path | None:
    path = directory / REVIEW_DIRECTORY / MASK_FILE
    return path if path.exists() else None


def read_zones(directory: Path) -> Zones:
    """Return each zone's left, top, right and bottom, as fractions of the image's sides."""
    if not (path := find_mask(directory)):
        return []
    with Image.open(path) as image:
        return json.loads(image.info.get(ZONES_KEY, "[]"))


def save_zones(directory: Path, zones: Zones, size: tuple[int, int]) -> None:
    path = create_review_directory(directory) / MASK_FILE
    if path.exists() and not read_zones(directory):
        raise UsageError(f"{path} was edited, and saving zones would overwrite it; move it first")
    mask = np.zeros(size[::-1], bool)
    for left, top, right, bottom in (np.reshape(zones, (-1, 4)) * [*size, *size]).round().astype(int):
        mask[top:bottom, left:right] = True
    if mask.all():
        raise UsageError("the zones cover the whole image, so nothing would be monitored")
    if not mask.any():
        path.unlink(missing_ok=True)
        return
    metadata = PngInfo()
    metadata.add_text(ZONES_KEY, json.dumps(zones))
    with replace_atomically(path) as temporary_path:
        Image.fromarray(mask.astype(np.uint8) * 255).save(temporary_path, pnginfo=metadata)
