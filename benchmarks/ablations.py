"""The frame AUC of each variant of `vae` and `cdbn`, for seed 0: python -m benchmarks.ablations --ucsd DIR"""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.common import store_metrics
from benchmarks.scene_cache import open_scene
from benchmarks.variants import ABLATIONS


def measure_ablations(
    ucsd: Annotated[Path, typer.Option(help="The directory that holds UCSDped1 and UCSDped2.")],
    patterns: Annotated[list[str] | None, typer.Option("--variant", help="SCENE/DETECTOR/VARIANT globs.")] = None,
) -> None:
    for name in ("ped2", "ped1"):
        with open_scene(ucsd / f"UCSD{name}") as scene:
            for detector, variants in ABLATIONS.items():
                for variant, values in variants.items():
                    if any(map(Path(name, detector, variant).match, patterns or ["*"])):
                        state, settings = scene.train_variant(detector, values)
                        (auc,) = scene.measure_frame_aucs(state, settings.smoothing, scene.test_clips)
                        store_metrics(detector, name, variant, {"frame_auc": round(auc, 6)})
                        print(f"{name}, {detector}, {variant}: frame AUC {auc:.4f}", flush=True)


if __name__ == "__main__":
    typer.run(measure_ablations)
