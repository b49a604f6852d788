from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("pace", "fit_places")


def fit_location_statistics(scene: SceneOption) -> None:
    """Fit `pace`'s motion prior and intensity bounds at each location."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(fit_location_statistics, STAGE)
