from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("pace", "train_pace")


def train_network(scene: SceneOption) -> None:
    """Train the `pace` network on pseudo-anomalies."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(train_network, STAGE)
