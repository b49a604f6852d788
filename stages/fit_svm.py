from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("cdbn", "fit_svm")


def fit_svm(scene: SceneOption) -> None:
    """Fit the one-class SVM on the fused features."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(fit_svm, STAGE)
