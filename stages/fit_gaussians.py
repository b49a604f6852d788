from vad.pipeline.context import SceneOption, run_stage_command
from vad.pipeline.steps import get_step_stage, run_step_stage

STAGE = get_step_stage("vae", "fit_gaussians")


def fit_gaussians(scene: SceneOption) -> None:
    """Fit a Gaussian to the VAE's features at each location."""
    run_step_stage(STAGE, scene)


if __name__ == "__main__":
    run_stage_command(fit_gaussians, STAGE)
