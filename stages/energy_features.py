from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("cdbn", "energy_features")


def sample_patches(scene: SceneOption) -> None:
    """Compute oriented energies, and sample foreground patches for `cdbn`."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(sample_patches, STAGE)
