"""Deciding which earlier clips a run recomputed, and naming the others, which stay in the results."""

import copy
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from vad.engine.scoring.scored_clip import ScoredClip

# A file that was still being written may end in damaged frames, and its last scores lack their look-ahead.
UNCOMPARED_TAIL_S = 1.0
FORMAT_1_SCORE_TOLERANCE = 0.01  # as a fraction of the scores' range


def _is_prefix(earlier: ScoredClip, current: ScoredClip) -> bool:
    """Return whether `current` starts with the video of `earlier`, as a recording does that has since grown."""
    if len(current.times_s) < len(earlier.times_s):
        return False
    frame_count = max(1, int(np.searchsorted(earlier.times_s, earlier.times_s[-1] - UNCOMPARED_TAIL_S)))
    if earlier.entry.video_digest is None:  # format 1 has no thumbnails
        tolerance = FORMAT_1_SCORE_TOLERANCE * np.ptp(earlier.scores)
        return np.allclose(current.scores[:frame_count], earlier.scores[:frame_count], rtol=0, atol=tolerance)
    step_count = max(1, int(np.searchsorted(earlier.get_column("frame_count").cumsum(), frame_count)))
    pairs = itertools.islice(
        zip(earlier.read_arrays("thumbnail"), current.read_arrays("thumbnail"), strict=False), step_count
    )
    return all(itertools.starmap(np.array_equal, pairs))


def _fills_unreadable_frames(earlier: ScoredClip, current: ScoredClip) -> bool:
    """Return whether `current` is the video of `earlier`, after a read error was resolved."""
    if not earlier.diagnostics.has_read_error:
        return False
    earlier_steps, current_steps = (
        set(
            zip(
                clip.get_column("step_index").tolist(),
                (hash(image.tobytes()) for image in clip.read_arrays("thumbnail")),
                strict=True,
            )
        )
        for clip in (earlier, current)
    )
    return 2 * len(earlier_steps & current_steps) > len(earlier_steps)


def _is_recomputed(earlier: ScoredClip, current: ScoredClip) -> bool:
    has_same_content = earlier.entry.video_digest == current.entry.video_digest
    if earlier.entry.path == current.entry.path:
        return has_same_content or _is_prefix(earlier, current) or _fills_unreadable_frames(earlier, current)
    # The video was moved, unless both copies exist.
    return not Path(earlier.entry.path).exists() and (
        has_same_content or (not earlier.entry.video_digest and _is_prefix(earlier, current))
    )


def find_successors(earlier_clips: list[ScoredClip], current_clips: list[ScoredClip]) -> dict[ScoredClip, ScoredClip]:
    """Map each earlier clip that was recomputed to the clip that replaces it."""
    candidates = defaultdict(list)
    for clip in current_clips:
        for key in (clip.entry.path, clip.entry.video_digest, Path(clip.entry.path).name):
            candidates[key].append(clip)
    successors = {}
    for earlier in earlier_clips:
        keys = (earlier.entry.path, earlier.entry.video_digest or Path(earlier.entry.path).name)
        if successor := next((clip for key in keys for clip in candidates[key] if _is_recomputed(earlier, clip)), None):
            successors[earlier] = successor
    return successors


def extend_video_aliases(aliases: dict[str, str], successors: dict[ScoredClip, ScoredClip]) -> dict[str, str]:
    """Map every earlier ID of a video to its current one, so that its verdicts still apply."""
    renamed_ids = {earlier.entry.video_id: current.entry.video_id for earlier, current in successors.items()}
    pairs = (aliases | renamed_ids).items()
    return {earlier: renamed_ids.get(later, later) for earlier, later in pairs if earlier != later}


def rename_colliding_clips(retained_clips: list[ScoredClip], current_clips: list[ScoredClip]) -> list[ScoredClip]:
    """A current clip keeps its name. A retained one of that name gets its directory as a prefix, or a number."""
    current_paths = {clip.name: clip.entry.path for clip in current_clips}
    used_names = {clip.name for clip in (*retained_clips, *current_clips)}
    renamed_clips = []
    for clip in retained_clips:
        if clip.name in current_paths:
            prefixed = (
                []
                if clip.entry.path == current_paths[clip.name]
                else [f"{Path(clip.entry.path).parent.name}/{clip.name}".lstrip("/")]
            )
            numbered = (f"{clip.name} (earlier {number})" for number in itertools.count(1))
            name = next(name for name in itertools.chain(prefixed, numbered) if name not in used_names)
            used_names.add(name)
            clip = copy.copy(clip)
            clip.entry = replace(clip.entry, name=name)
        renamed_clips.append(clip)
    return renamed_clips
