"""Settings of frame extraction."""

from typing import Annotated

from pydantic import Field

from vad.core.settings import Count, Positive, Section, define_setting

Fps = Annotated[float, Field(ge=0.01, le=1000)]
Width = Annotated[int, Field(ge=48, le=4096)]


class ExtractSettings(Section):
    """How the normal video is stored. Here and for each detector, `object_px` is the height in pixels to which
    typical moving objects are scaled down, and `motion` is how far they move in one timestep, in their own heights.
    """

    fps: Fps | None = define_setting(None, "overrides every clip's frame rate; null assumes 10 where there is none")
    width: Width | None = define_setting(None, "a working width for every detector; null derives it")
    frame_stride: Count | None = define_setting(
        None, "source frames per timestep, for every detector; null derives it", key="frame_step"
    )
    object_px: Positive = define_setting(40.0, "the highest resolution that a detector can use")
    motion: Positive = define_setting(0.02, "the shortest timestep that a detector can use")
    max_pixels: Annotated[int, Field(ge=4096)] = define_setting(307_200, "the most pixels in a stored frame")
    color: bool = define_setting(False, "also store color frames, for the detectors that use them")
    held_out_fraction: Annotated[float, Field(ge=0.05, le=0.5)] = define_setting(
        0.2, "the fraction of each clip that is not trained on, and sets the threshold", key="held_out"
    )
