"""Finishing a batch of cached cue records."""

from dataclasses import asdict, replace
from pathlib import Path

from vad.core.log import track_progress
from vad.detectors.maps.inference import BATCH_SIZE
from vad.detectors.maps.postprocessing import Postprocessor
from vad.detectors.maps.records import CueRecord
from vad.engine.scoring.record_store import write_records
from vad.engine.scoring.scored_clip import ScoredBatch, ScoredClip


def postprocess_batch(batch: ScoredBatch, postprocessor: Postprocessor, directory: Path) -> ScoredBatch:
    """The result equals that of a `ShardScorer` with this postprocessor."""
    clips = []
    for index, clip in enumerate(track_progress(batch.clips, "postprocessing")):
        records = postprocessor.apply(clip.read_records(CueRecord), BATCH_SIZE)
        write_records(directory / str(index), records, asdict(clip.diagnostics).copy)
        clips.append(ScoredClip(directory, replace(clip.entry, shard_names=[str(index)])))
    return replace(batch, clips=clips)
