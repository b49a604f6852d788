"""The parameters of the metrics."""

from typing import Annotated

from pydantic import Field

from vad.core.settings import Section, define_setting

Fraction = Annotated[float, Field(gt=0, le=1)]


class EvaluationSettings(Section):
    """The parameters of the metrics, and of the bootstrap over clips that gives their intervals."""

    mask_coverage: Fraction = define_setting(0.4, "pixel AUC: the fraction of a mask that must be detected")
    region_iou: Fraction = define_setting(0.1, "RBDC and TBDC: the IoU at which a region is detected")
    track_fraction: Fraction = define_setting(0.1, "TBDC: the fraction of a track's regions that must be detected")
    bootstrap_samples: Annotated[int, Field(ge=100, le=20_000)] = 1000
    bootstrap_seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
