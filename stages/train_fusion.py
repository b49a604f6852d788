from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("cdbn", "train_fusion")


def train_fusion(scene: SceneOption) -> None:
    """Train the multimodal RBM on the features of the three CDBNs."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(train_fusion, STAGE)
