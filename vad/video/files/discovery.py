"""Finding the clips under the given paths. Every other file is listed with the reason why it was skipped."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from vad.core.errors import UnreadableClipError, UsageError
from vad.core.log import logger
from vad.core.paths import OUTPUT_MARKER_FILE, Location, parse_path
from vad.video.files.clips import Clip
from vad.video.files.containers import open_container
from vad.video.files.image_names import (
    HIDDEN_PREFIXES,
    IMAGE_SUFFIXES,
    MIN_SEQUENCE_LENGTH,
    get_natural_sort_key,
    select_sequence_files,
)
from vad.video.files.images import count_pages

# A file with one of these is a clip even if it cannot be opened. Any other file is one if FFmpeg finds video in it.
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mkv", ".mov", ".avi", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".asf"),
    *(".flv", ".f4v", ".3gp", ".ogv", ".mxf", ".vob", ".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".y4m"),
    *(".mjpeg", ".mjpg"),
}
MASK_DIRECTORY_SUFFIX = "_gt"
RESULT_FILES = ("scores.csv", "events.csv", "report.html", "report-outdated.html")
MAX_LOGGED_COUNT = 20


def _get_stem(path: Path) -> str:
    return path.name if os.path.isdir(path) else path.stem  # noqa: PTH112 (false if it cannot be read)


def _is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def _create_unique_names(paths: list[Path]) -> list[str]:
    """Use the stem, and add the suffix or parent directories only where names collide."""
    stem_counts = Counter((path.parent, _get_stem(path)) for path in paths)

    def list_candidates(path: Path) -> list[str]:
        stem = _get_stem(path)
        parts = (*path.parts[1:-1], path.name if stem_counts[path.parent, stem] > 1 else stem)
        return [stem, *("/".join(parts[-depth:]) for depth in range(1, len(parts) + 1))]

    candidate_lists = [list_candidates(path) for path in paths]
    counts = Counter(name for candidates in candidate_lists for name in set(candidates))
    names = (next((name for name in candidates if counts[name] == 1), candidates[-1]) for candidates in candidate_lists)
    # Bytes that are not UTF-8 become escapes, so that such names stay distinct in every output.
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]


def log_skipped_files(skipped: dict[str, str]) -> None:
    paths_by_reason = defaultdict(list)
    for path, reason in skipped.items():
        paths_by_reason[reason].append(path)
    for reason, paths in paths_by_reason.items():
        others = f" and {len(paths) - MAX_LOGGED_COUNT} more" if len(paths) > MAX_LOGGED_COUNT else ""
        names = [paths[0], *(os.path.relpath(path, Path(paths[0]).parent) for path in paths[1:MAX_LOGGED_COUNT])]
        logger.warning(f"skipped, because {reason}: {', '.join(names)}{others}")


class ClipFinder:
    def __init__(self, inputs: Iterable[Location]) -> None:
        self.skipped: dict[str, str] = {}  # the reason for each path
        self._visited: set[str] = set()
        paths: dict[str, Path] = {}
        for location in inputs:
            root = Path(os.path.abspath(parse_path(location)))  # noqa: PTH100 (a link keeps its own name)
            try:
                root.stat()
            except OSError as error:
                cause = (
                    "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
                )
                raise UsageError(f"{location} {'is a link to a path that ' * root.is_symlink()}{cause}") from None
            is_repeated = os.path.realpath(root) in self._visited
            clip_paths = self._search_directory(root) if root.is_dir() else [root]
            if not clip_paths and not is_repeated and not paths:
                log_skipped_files(self.skipped)
                raise UsageError(f"{location} holds no video files or images")
            if not clip_paths and not is_repeated:
                self.skipped[str(root)] = "it holds no further video files or images"
            for path in clip_paths:
                paths.setdefault(os.path.realpath(path), path)
        self.clips = [
            Clip(*pair) for pair in zip(_create_unique_names(list(paths.values())), paths.values(), strict=True)
        ]

    def _search_directory(self, directory: Path) -> list[Path]:
        if (real_path := os.path.realpath(directory)) in self._visited:
            return []
        self._visited.add(real_path)
        try:
            entries = list(directory.iterdir())
        except OSError:
            return [directory]  # a clip whose error is reported with the others
        is_results_directory = os.path.exists(directory / "maps" / OUTPUT_MARKER_FILE)  # noqa: PTH110
        clip_paths = []
        image_paths = sorted(filter(_is_image_file, entries), key=lambda path: path.name)
        for path in sorted(set(entries).difference(image_paths), key=get_natural_sort_key):
            if not (is_results_directory and path.name in RESULT_FILES):
                clip_paths += self._search_entry(path)
        return self._select_images(directory, image_paths, clip_paths) + clip_paths

    def _search_entry(self, path: Path) -> list[Path]:
        has_video_suffix = path.suffix.lower() in VIDEO_SUFFIXES
        if path.is_dir() and (path / OUTPUT_MARKER_FILE).exists():
            return []
        if path.name.startswith(HIDDEN_PREFIXES):
            if not has_video_suffix or path.name.startswith("._"):
                return []
            reason = "it is hidden"
        elif path.name == "lost+found" or (path.name.endswith(MASK_DIRECTORY_SUFFIX) and path.is_dir()):
            reason = "it is a system directory" if path.name == "lost+found" else "it holds ground-truth masks"
        elif path.is_dir():
            return self._search_directory(path)
        elif path.exists() and not path.is_file():
            reason = "it is not a regular file"
        elif has_video_suffix or not path.exists():  # a dangling link may be a missing volume
            return [path]
        else:
            try:
                open_container(path).close()
                return [path]
            except UnreadableClipError as error:
                reason = str(error).replace(str(path), "it", 1)
        self.skipped[str(path)] = reason
        return []

    def _select_images(self, directory: Path, image_paths: list[Path], clip_paths: list[Path]) -> list[Path]:
        """Return the directory if its images form a sequence, or its multi-page TIFF files."""
        has_stacks = any(count_pages(path) > 1 for path in {*image_paths[:2], *image_paths[-2:]})
        stacks = [path for path in image_paths if has_stacks and count_pages(path) > 1]
        clip_stems = {path.stem for path in clip_paths}
        sequence_paths = select_sequence_files(image_paths)
        # Beside other clips, a few images are snapshots or masks, and those with a clip's name are its thumbnails.
        is_sequence = not stacks and sum(path.stem not in clip_stems for path in sequence_paths) >= (
            MIN_SEQUENCE_LENGTH if clip_paths else 1
        )
        scored_paths = set(sequence_paths if is_sequence else stacks)
        self.skipped |= {str(path): "it is a single image" for path in image_paths if path not in scored_paths}
        return [directory] if is_sequence else stacks


def find_clips(inputs: Iterable[Location]) -> list[Clip]:
    """Each input is a video file, a directory of images, or a directory of those."""
    return ClipFinder(inputs).clips
