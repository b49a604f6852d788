"""A test clip's labels, and readers for the label formats of the public data sets."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from vad.core.errors import UsageError
from vad.core.limits import MAX_LABEL_BYTES
from vad.video.files.image_names import list_image_files
from vad.video.files.images import read_image

LOSSY_SUFFIXES = (".jpg", ".jpeg")  # their ringing is not part of the mask

type MaskReader = Callable[[], Iterable[np.ndarray]]  # gives bool [H, W] for each frame


@dataclass(frozen=True)
class GroundTruth:
    labels: np.ndarray  # bool [T]: whether each frame is anomalous
    read_masks: MaskReader | None = None
    labels_by_kind: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def intervals(self) -> list[range]:
        return list_intervals(self.labels)


def list_intervals(flags: np.ndarray) -> list[range]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def require_frame_count(path: Path, label_count: int, clip_name: str, frame_count: int) -> None:
    if label_count != frame_count:
        raise UsageError(
            f"{path} labels {label_count} frames, but {clip_name} has {frame_count}; use the labels of this video"
        )


def read_table_text(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    if not path.is_file():
        raise UsageError(f"the file {path} does not exist")
    if path.stat().st_size > max_bytes:
        raise UsageError(f"{path} exceeds the limit of {max_bytes // 10**6} MB")
    encodings = ["utf_8", "utf_16", "cp1252"]  # those that spreadsheets save
    if not (
        decoded := from_bytes(
            path.read_bytes(), cp_isolation=encodings, threshold=1.0, preemptive_behaviour=False
        ).best()
    ):
        raise UsageError(f'{path} is not text; save it as "CSV UTF-8"')
    return str(decoded)


def parse_ucsd_ranges(text: str, source: Path) -> list[list[range]]:
    """Return one list for each `gt_frame = [a:b, c:d]` of the MATLAB file, whose ranges are 1-based and inclusive."""
    ranges_by_clip = []
    for vector in re.findall(r"gt_frame\s{0,9}=\s{0,9}\[([^\[\]]*)\]", re.sub("%.*", "", text)):
        items = ":".join(part.strip() for part in vector.split(":")).replace(",", " ").split()
        matches = [re.fullmatch(r"([0-9]{1,9})(?::([0-9]{1,9}))?", item) for item in items]
        if not all(match and 1 <= int(match[1]) <= int(match[2] or match[1]) for match in matches):
            raise UsageError(f"{source}: cannot parse the frame ranges [{vector[:80]}]; write them as [1:20, 40:60]")
        ranges_by_clip.append([range(int(match[1]) - 1, int(match[2] or match[1])) for match in matches if match])
    return ranges_by_clip


def read_array(path: Path, axis_count: int) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, FileNotFoundError):
        raise UsageError(f"{path} is missing or is not a plain NumPy array") from None
    if not isinstance(array, np.ndarray) or array.ndim != axis_count or array.dtype.kind not in "biuf":
        raise UsageError(f"{path} must hold one numeric array with {axis_count} axes, frames first")
    return array


def open_masks(path: Path, clip_name: str, frame_count: int) -> MaskReader | None:
    """Open a directory of images or a .npy file, if `path` exists."""
    if not path.exists():
        return None
    if not path.is_dir():
        require_frame_count(path, len(read_array(path, 3)), clip_name, frame_count)
        return lambda: (mask != 0 for mask in read_array(path, 3))
    image_paths = list_image_files(path)
    require_frame_count(path, len(image_paths), clip_name, frame_count)
    return lambda: map(_read_mask_image, image_paths)


def _read_mask_image(path: Path) -> np.ndarray:
    image = read_image(path)
    if image is None:
        raise UsageError(f"{path} cannot be decoded; restore this mask")
    values = np.atleast_3d(image).max(axis=2)
    return values > (values.max() // 2 if path.suffix.lower() in LOSSY_SUFFIXES else 0)


def read_avenue_masks(path: Path) -> Iterator[np.ndarray]:
    from scipy.io import loadmat

    try:
        masks = loadmat(path, variable_names=["volLabel"])["volLabel"].ravel()
    except Exception:  # SciPy raises many exception types for a damaged file
        raise UsageError(f"{path} is missing or holds no `volLabel`; restore it from ground_truth_demo.zip") from None
    return (np.ascontiguousarray(mask > 0) for mask in masks)
