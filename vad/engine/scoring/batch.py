"""Scoring many clips into a directory. One bad clip does not stop the others, and finished shards are reused."""

import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path

from vad.core.digests import DigestCache, hash_json
from vad.core.errors import UsageError, VadError
from vad.core.log import logger, track_progress
from vad.core.processes import count_cores
from vad.engine.scoring.executors import SubmitShard
from vad.engine.scoring.frame_rates import check_frame_rates, get_frame_rate
from vad.engine.scoring.record_store import INDEX_FILE
from vad.engine.scoring.scored_clip import ClipEntry, ScoredBatch, ScoredClip
from vad.engine.scoring.shards import Shard, ShardScorer
from vad.video.files.clips import Clip, warn_of_overridden_rates
from vad.video.files.timeline import FrameRate

SHARD_NAME_PATTERN = r"[0-9a-f]{20}-[0-9]+"


@dataclass
class BatchScorer:
    scorer: ShardScorer
    submit_shard: SubmitShard
    directory: Path
    digest_cache: DigestCache
    cache_key: str = ""  # covers everything but the video and its frame rate
    # Gets each clip as it is scored, with a function that waits for one of its shards.
    follow_clip: Callable[[ClipEntry, Callable[[str], None]], None] | None = None
    _futures: dict[str, Future[None]] = field(default_factory=dict)  # by shard name; equal clips share their shards

    def _submit_clip(self, clip: Clip, rate: FrameRate, clip_count: int) -> ClipEntry:
        video_digest = self.digest_cache.hash_files(clip.files)
        period_s = self.scorer.state.get_period_s(clip.get_fps(rate))
        shards = self.scorer.split_clip(Shard(clip, rate, period_s))
        shards = [replace(shard, reads_ahead=clip_count * len(shards) < count_cores()) for shard in shards]
        key = hash_json([self.cache_key, video_digest, clip.path.name, rate.fps, rate.is_forced, len(shards)])[:20]
        names = [f"{key}-{shard.start_step}" for shard in shards]
        for shard, name in zip(shards, names, strict=True):
            if name not in self._futures and not (self.directory / name / INDEX_FILE).exists():
                self._futures[name] = self.submit_shard(shard, self.directory.absolute() / name)
        return ClipEntry(
            clip.name,
            str(clip.path),
            video_digest,
            rate.fps,
            period_s,
            names,
            rate.is_forced,
            clip.start_time,
            clip.source.origin_s,
        )

    def _has_changed(self, clip: Clip, entry: ClipEntry) -> bool:
        try:
            return self.digest_cache.hash_files(clip.files) != entry.video_digest
        except OSError:
            return True

    def _wait_for_shard(self, name: str) -> None:
        if name in self._futures:
            self._futures[name].result()

    def _collect_clip(self, clip: Clip, entry: ClipEntry) -> ScoredClip:
        if self.follow_clip:
            self.follow_clip(entry, self._wait_for_shard)
        for name in entry.shard_names:
            self._wait_for_shard(name)
        scored_clip = ScoredClip(self.directory, entry)
        if not (scored_clip.diagnostics.has_read_error or self._has_changed(clip, entry)):
            return scored_clip
        # The shards do not show the content that their name promises, so no later run may reuse them.
        logger.warning(f"{clip.path} changed or was unreadable while it was scored; the next run scores it again")
        unique_id = uuid.uuid4().hex[:20]
        names = [unique_id + name[len(unique_id) :] for name in entry.shard_names]
        for name, new_name in zip(entry.shard_names, names, strict=True):
            (self.directory / name).rename(self.directory / new_name)
        return ScoredClip(self.directory, replace(entry, video_digest=unique_id, shard_names=names))

    def score_clips(self, clips: list[Clip], fps: float | None) -> ScoredBatch:
        rate = get_frame_rate(self.scorer.state, fps)
        errors = check_frame_rates(self.scorer.state, clips, rate)
        entries = {}
        for clip in (clip for clip in clips if clip not in errors):
            try:
                entries[clip] = self._submit_clip(clip, rate, len(clips))
            except OSError as error:
                errors[clip] = f"{clip.path} cannot be read: {error.strerror}"
            except VadError as error:
                errors[clip] = str(error)
        warn_of_overridden_rates(list(entries), rate)
        scored_clips = []
        for clip in track_progress(list(entries), "scoring"):
            try:
                scored_clips.append(self._collect_clip(clip, entries[clip]))
            except VadError as error:
                errors[clip] = str(error)
        if not scored_clips:
            raise UsageError("; ".join(list(errors.values())[:20]))
        for scored_clip in scored_clips:
            for message in scored_clip.diagnostics.warnings:
                logger.warning(message)
        return ScoredBatch(scored_clips, {str(clip.path): message for clip, message in errors.items()})
