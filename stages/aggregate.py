from contextlib import suppress
from pathlib import Path
from typing import Any

from vad.core.errors import UsageError, VadError
from vad.core.files import read_json, write_json
from vad.core.tensor_file import load_arrays, select_prefix
from vad.evaluation.summary import SUMMARY_METRICS, average_seeds, pool_scenes
from vad.pipeline.context import open_stage, run_stage_command
from vad.pipeline.stages import AGGREGATE, EVALUATE

POOLED_SCENE = "shanghaitech-all"  # no scene can have a hyphen in its name


def _remove_stale_metrics(scene: str, detector: str, result_path: Path) -> None:
    """DVC leaves the outputs of a removed scene or detector. A file that someone has replaced since is kept."""
    paths = {name: Path(path.format(scene=scene, detector=detector)) for name, path in EVALUATE.outputs.items()}
    with suppress(OSError, ValueError, UsageError):
        if read_json(paths["metrics"]) == load_arrays(result_path).header["metrics"]:
            for name in paths.keys() - {"result"}:
                paths[name].unlink(missing_ok=True)


def aggregate_metrics() -> None:
    """Gather every scene's headline metrics, and pool ShanghaiTech's cameras."""
    with open_stage(AGGREGATE) as context:
        summary: dict[str, dict[str, Any]] = {}
        failures = []
        result_paths = {(path.parent.name, path.stem): path for path in context.inputs["results"].glob("*/*")}
        for detector in context.params["detectors"]:
            pooled_frames = {}
            for scene in context.params["scenes"]:
                frames, header, _ = load_arrays(result_paths.pop((scene, detector)))
                failures += header["failures"]
                metrics = {key: header["metrics"][key] for key in SUMMARY_METRICS if key in header["metrics"]}
                summary.setdefault(scene, {})[detector] = metrics
                if frames and header["dataset"] == "shanghaitech":
                    pooled_frames[scene] = frames
            if pooled_frames:
                metrics_by_seed = {
                    seed: pool_scenes(
                        {scene: select_prefix(str(index), arrays) for scene, arrays in pooled_frames.items()}
                    )
                    for index, seed in enumerate(header["seeds"])
                }
                summary.setdefault(POOLED_SCENE, {})[detector] = average_seeds(metrics_by_seed)
        for (scene, detector), result_path in result_paths.items():
            _remove_stale_metrics(scene, detector, result_path)
        # This is the last stage, so a bad clip fails the run without blocking the other clips' results.
        if failures:
            raise VadError(
                f"{'; '.join(dict.fromkeys(failures))}. The rest is in artifacts/reports; repair or remove this video"
            )
        write_json(context.outputs["summary"], summary)


if __name__ == "__main__":
    run_stage_command(aggregate_metrics, AGGREGATE)
