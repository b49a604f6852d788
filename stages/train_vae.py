from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("vae", "train_vae")


def train_network(scene: SceneOption) -> None:
    """Train the variational autoencoder."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(train_network, STAGE)
